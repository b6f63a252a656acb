"""Judge adversarial images that come from outside."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from aigibench import randomness
from aigibench.columns import CHALLENGE
from aigibench.data.decode import decode
from aigibench.data.index import content_id
from aigibench.data.selection import Shape, as_tensor
from aigibench.data.sources.folder import walk
from aigibench.engine.unit import Unit
from aigibench.errors import UserError, blaming
from aigibench.results.schema import Row


def find(folder: Path, n: int) -> dict[int, Path]:
    """The file for each position. `12.npy` is preferred to `12.png`, which may be its rounding."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder.")
    found: dict[int, Path] = {}
    paths = [here / name for here, names in walk(folder) for name in names]
    for path in sorted(paths, key=lambda path: path.suffix.lower()):
        if path.suffix.lower() not in (".npy", ".png"):
            continue
        if not path.stem.isdecimal():
            raise UserError(f"{path} is not named after an image's position, as 0012.png is.")
        if (position := int(path.stem)) >= n:
            raise UserError(f"{path} is beyond the run's {n} images. Raise -n.")
        if (first := found.setdefault(position, path)).with_suffix("") != path.with_suffix(""):
            raise UserError(f"{first} and {path} are for one image. Give one attack's folder.")
    if not found:
        raise UserError(f"{folder} holds no .npy or .png files.")
    return dict(sorted(found.items()))


def read(path: Path, shape: Shape) -> np.ndarray:
    with blaming(f"Cannot read {path}"):
        if path.suffix.lower() == ".npy":
            point = np.load(path, mmap_mode="r")
        else:
            point = as_tensor([np.asarray(decode(path.read_bytes())[0])])[0].numpy()
    if point.shape != (3, *shape) or point.dtype.kind != "f":
        raise UserError(f"{path} holds {point.dtype} {point.shape}, not floats {(3, *shape)}.")
    if not ((point >= 0) & (point <= 1)).all():
        raise UserError(f"{path} has values outside [0,1].")
    return np.array(point, dtype=np.float32, order="C")


def name_of(candidates: dict[int, Path], shapes: list[Shape]) -> str:
    """The attack's name in the rows. Reading every file also finds the bad ones early."""
    ids = [(i, content_id(read(path, shapes[i]).tobytes())) for i, path in candidates.items()]
    return CHALLENGE + content_id(repr(ids).encode())[:12]


def score(unit: Unit, name: str, point_of: Callable[[int], np.ndarray]) -> list[Row]:
    """A candidate outside the ball gets a row that says so, and lowers nothing.

    A random defense draws afresh for each candidate, which so cannot be tuned to its draws.
    """
    points = [point_of(position) for position in unit.positions]
    seeds = [randomness.derive(content_id(point.tobytes())) for point in points]
    images, rows = replace(unit.images, seeds=torch.tensor(seeds)), torch.arange(len(points))
    verdicts = unit.judge.score(images, rows, torch.tensor(np.stack(points)).to(images.x), None)
    return unit.rows(name, rows, verdicts, 0 * rows)
