"""Judge adversarial images that come from outside."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from aigibench import randomness
from aigibench.columns import BEST_KNOWN, CHALLENGE, WORST_CASE
from aigibench.data.decode import decode
from aigibench.data.index import content_id
from aigibench.data.selection import Shape, as_tensor
from aigibench.data.sources.folder import walk
from aigibench.engine.executor import Executor
from aigibench.engine.inputs import Inputs
from aigibench.errors import UserError, blaming
from aigibench.results import totals
from aigibench.results.schema import Row, Run
from aigibench.results.store import Store
from aigibench.wrappers.batch import Batch


class Challenge(NamedTuple):
    name: str  # of its attack in the rows
    candidates: dict[int, Path]  # by position


def find(folder: Path, images: Inputs) -> Challenge:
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
        if (position := int(path.stem)) >= images.n:
            raise UserError(f"{path} is beyond the run's {images.n} images. Raise -n.")
        if (first := found.setdefault(position, path)).with_suffix("") != path.with_suffix(""):
            raise UserError(f"{first} and {path} are for one image. Give one attack's folder.")
    if not found:
        raise UserError(f"{folder} holds no .npy or .png files.")
    found = dict(sorted(found.items()))
    return Challenge(_name_of(found, images.test.shapes), found)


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


def _name_of(candidates: dict[int, Path], shapes: list[Shape]) -> str:
    """Reading every file also finds the bad ones early."""
    ids = [(i, content_id(read(path, shapes[i]).tobytes())) for i, path in candidates.items()]
    return CHALLENGE + content_id(repr(ids).encode())[:12]


def score(
    executor: Executor, name: str, positions: list[int], point_of: Callable[[int], np.ndarray]
) -> Iterator[Row]:
    """A candidate outside the ball gets a row that says so, and lowers nothing.

    A random defense draws afresh for each candidate, which so cannot be tuned to its draws.
    """
    for batch in executor.batches(positions):
        points = [point_of(position) for position in batch.positions]
        seeds = torch.tensor([randomness.derive(content_id(point.tobytes())) for point in points])
        batch = Batch.of(replace(batch.loaded, seeds=seeds))
        yield from executor.rows(name, batch, torch.tensor(np.stack(points)).to(batch.x), None)


def add(executor: Executor, challenge: Challenge, store: Store) -> None:
    """Store a row for each candidate, and keep those that beat `worst_case` as proof."""
    (name, candidates), stored = challenge, store.rows()
    known = {
        r.position: r.pick
        for r in totals.derived(stored, store.existing())
        if r.attack == WORST_CASE
    }

    def point_of(position: int) -> np.ndarray:
        return read(candidates[position], executor.images.shapes[position])

    if not any(row.attack == name for row in stored):
        rows = list(score(executor, name, list(candidates), point_of))
        lower = [r.position for r in rows if r.in_ball and r.pick < known.get(r.position, 1)]
        store.add_proof(name, {position: point_of(position) for position in lower})
        store.add(rows)


def summary(name: str, stored: list[Row], run: Run) -> dict[str, int]:
    rows = [row for row in stored if row.attack == name]
    without = totals.derived((row for row in stored if row.attack != name), run)
    known = {row.position: row.pick for row in without if row.attack == BEST_KNOWN}
    inside = [row for row in rows if row.in_ball]
    wrong = [row for row in inside if row.correct < 0.5]
    new = sum(row.pick < known.get(row.position, 1) for row in wrong)
    return {"images": len(rows), "in_ball": len(inside), "wrong": len(wrong), "new": new}
