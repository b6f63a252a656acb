"""A picture of clean images, attacked images and the magnified differences, with the verdicts."""

from collections.abc import Sequence

import numpy as np

from aigibench.columns import CLEAN
from aigibench.report import figures
from aigibench.results.image_export import ImageExport
from aigibench.results.schema import Row
from aigibench.threat_model import format_eps

_SHOWN = 4


def _verdict(row: Row) -> str:
    if row.correct not in (0, 1):
        return f"right in {row.correct:.0%} of draws"
    answer = "fake" if row.label == row.correct else "real"
    return f"called {answer}: {'right' if row.correct else 'WRONG'}"


def draw(export: ImageExport, rows: Sequence[Row]) -> None:
    """One picture per attack, of the run's first images."""
    clean = {row.position: row for row in rows if row.attack == CLEAN}
    for attack in {row.attack for row in rows} - {CLEAN}:
        shown = [row for row in rows if row.attack == attack][:_SHOWN]
        with figures.styled():
            figure, table = figures.panels(len(shown), 3, width=2, height=2)
            for row, line in zip(shown, table, strict=True):
                before, after = (np.load(export.path(r)) for r in (clean[row.position], row))
                size = format_eps(round(row.linf * 255, 1) / 255)
                gain = 0.5 / row.linf if row.linf else 1
                for axes, image, title in zip(
                    line,
                    (before, after, 0.5 + gain * (after - before)),
                    (
                        f"clean\n{_verdict(clean[row.position])}",
                        f"{attack}\n{_verdict(row)}",
                        f"difference x {gain:.3g}\nL-inf {size}",
                    ),
                    strict=True,
                ):
                    axes.imshow(image.clip(0, 1).transpose(1, 2, 0), interpolation="nearest")
                    axes.set(title=title, xticks=[], yticks=[], frame_on=False)
                line[0].set_ylabel(f"image {row.position}, {'fake' if row.label else 'real'}")
            figures.save(figure, export.folder / f"{attack}.png")
