"""The images of one run: checked before any long work, then served by position."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from aigibench.data import index, order, pixels
from aigibench.data.decode import BadImage
from aigibench.data.sources import ImageRef

# Decoded images are kept up to this size; the rest are decoded again when their turn comes.
_KEEP_BYTES = 2**25

Shape = tuple[int, int]


@dataclass
class Selection:
    """A prefix of a dataset's order."""

    digest: str  # of the whole order, so that a longer prefix is the same run
    entries: list[ImageRef]
    shapes: list[Shape]
    load: Callable[[Sequence[int]], Tensor]  # positions of one shape -> (N,3,H,W) in [0,1]
    formats: list[str] = field(default_factory=list)
    skipped: int = 0
    file_shapes: list[Shape] = field(default_factory=list)  # before the input rule

    def __len__(self) -> int:
        return len(self.entries)

    def labels(self, positions: Sequence[int]) -> Tensor:
        return torch.tensor([self.entries[position].label for position in positions])

    def groups(self, positions: Sequence[int], size: Callable[[Shape], int]) -> Iterator[list[int]]:
        """The positions, split into groups of one shape and at most `size(shape)`."""
        by_shape: dict[Shape, list[int]] = {}
        for position in positions:
            by_shape.setdefault(self.shapes[position], []).append(position)
        for shape, same in by_shape.items():
            yield from (same[i : i + size(shape)] for i in range(0, len(same), size(shape)))


def as_tensor(images: Sequence[np.ndarray]) -> Tensor:
    stacked = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
    return stacked.to(torch.float32, memory_format=torch.contiguous_format).div_(255)


def _in_turn[Item](real: Sequence[Item], fake: Sequence[Item]) -> list[Item]:
    return [item for pair in zip_longest(real, fake) for item in pair if item is not None]


def select(ordered: pa.Table, n: int, transform: pixels.Transform, skip_broken: bool) -> Selection:
    """The first `n` usable images, or as many as there are. A skipped image yields to its class."""
    labels = ordered["label"].to_numpy()
    queues = [np.flatnonzero(labels == label) for label in (0, 1)]
    chosen: list[list[tuple[ImageRef, Shape, str, Shape]]] = [[], []]
    kept: dict[ImageRef, np.ndarray] = {}
    room, faults = _KEEP_BYTES, list[BadImage]()
    while skip_broken or not faults:
        usable = ([c] * min(n, len(chosen[c]) + len(queues[c])) for c in (0, 1))
        wanted = _in_turn(*usable)[:n]
        missing = [max(0, wanted.count(c) - len(chosen[c])) for c in (0, 1)]
        if not any(missing):
            break
        batch = index.entries(
            ordered.take(np.concatenate([queues[c][: missing[c]] for c in (0, 1)]))
        )
        queues, found = [queues[c][missing[c] :] for c in (0, 1)], {}
        for place, result in pixels.stream(batch, transform):
            if isinstance(result, BadImage):
                faults.append(result)
                continue
            height, width, _ = result.pixels.shape
            found[place] = batch[place], (height, width), result.format, result.file_shape
            if (room := room - result.pixels.nbytes) > 0:
                kept[batch[place]] = result.pixels
        for place in sorted(found):
            chosen[batch[place].label].append(found[place])
    pixels.report(faults, skip_broken and all(chosen[label] for label in set(labels[:n])))

    rows = _in_turn(*chosen)
    entries = [row[0] for row in rows]

    def load(positions: Sequence[int]) -> Tensor:
        wanted = [entries[position] for position in positions]
        absent = [entry for entry in wanted if entry not in kept]
        fresh = dict(zip(absent, pixels.load(absent, transform), strict=True))
        return as_tensor([kept[entry] if entry in kept else fresh[entry] for entry in wanted])

    shapes, formats, whole = [r[1] for r in rows], [r[2] for r in rows], [r[3] for r in rows]
    return Selection(order.digest(ordered), entries, shapes, load, formats, len(faults), whole)
