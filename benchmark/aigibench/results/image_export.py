"""A run's images on disk: each candidate exactly, and rounded to an 8-bit PNG."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from aigibench import files
from aigibench.columns import WORST_CASE
from aigibench.data.decode import PREPARED
from aigibench.results.schema import Row


class ImageExport:
    def __init__(self, folder: Path, rule: str) -> None:
        self.folder, self._note = folder, PngImagePlugin.PngInfo()
        self._note.add_text(PREPARED, rule)

    def path(self, row: Row, attack: str = "") -> Path:
        kind = "fake" if row.label else "real"
        return self.folder / (attack or row.attack) / kind / f"{row.position:04}.npy"

    def has(self, row: Row) -> bool:
        return all(self.path(row).with_suffix(suffix).exists() for suffix in (".npy", ".png"))

    def add(self, rows: Sequence[Row], points: np.ndarray) -> None:
        for row, point in zip(rows, points, strict=True):
            pixels = (point * 255).round().astype(np.uint8).transpose(1, 2, 0)
            with files.atomic(self.path(row).with_suffix(".png")) as scratch:
                Image.fromarray(pixels).save(scratch, "PNG", pnginfo=self._note)
            with files.atomic(self.path(row)) as scratch, scratch.open("wb") as file:
                np.save(file, point)

    def add_worst_cases(self, rows: Sequence[Row]) -> None:
        """Each is a copy of the candidate that decided it."""
        for row in (row for row in rows if row.attack == WORST_CASE):
            for suffix in (".png", ".npy"):
                with files.atomic(self.path(row).with_suffix(suffix)) as scratch:
                    shutil.copyfile(self.path(row, row.source).with_suffix(suffix), scratch)
