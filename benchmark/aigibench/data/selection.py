"""The images of one run: checked before any long work, then served by position."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from aigibench.data import index, order, pixels
from aigibench.data.decode import BadImage
from aigibench.data.sources import Entry

# Decoded images are kept up to this size; the rest are decoded again when their turn comes.
_KEEP_BYTES = 2**25

Shape = tuple[int, int]


@dataclass
class Selection:
    """A prefix of a dataset's order."""

    digest: str  # of the whole order, so that a longer prefix is the same run
    entries: list[Entry]
    shapes: list[Shape]
    load: Callable[[Sequence[int]], Tensor]  # positions of one shape -> (N,3,H,W) in [0,1]
    formats: list[str] = field(default_factory=list)
    skipped: int = 0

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
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous() / 255


def select(ordered: pa.Table, n: int, transform: pixels.Transform, skip_broken: bool) -> Selection:
    """The first `n` usable images, or as many as there are. A skipped image yields to its class."""
    labels = ordered["label"].to_numpy()
    queues = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    quotas = [len(range(turn, n, len(queues))) for turn in range(len(queues))]
    chosen: list[list[tuple[Entry, Shape, str]]] = [[] for _ in queues]
    kept: dict[Entry, np.ndarray] = {}
    room, faults = _KEEP_BYTES, []
    for queue, quota, good in zip(queues, quotas, chosen, strict=True):
        while len(queue) and (missing := quota - len(good)):
            entries, queue = index.entries(ordered.take(queue[:missing])), queue[missing:]
            found = {}
            for place, result in pixels.stream(entries, transform):
                if isinstance(result, BadImage):
                    faults.append(result)
                    continue
                height, width, _ = result.pixels.shape
                found[place] = entries[place], (height, width), result.format
                if (room := room - result.pixels.nbytes) > 0:
                    kept[entries[place]] = result.pixels
            good += [found[place] for place in sorted(found)]
            if not skip_broken:
                break
    some_of_each = all(good or not quota for good, quota in zip(chosen, quotas, strict=True))
    pixels.report(faults, skip_broken and some_of_each)

    rows = list(chain.from_iterable(zip(*chosen, strict=False)))
    if len(rows) < n:
        rows += chosen[0][len(chosen[-1]) :][: n % 2]  # the unpaired image of an odd n
    entries = [entry for entry, _, _ in rows]

    def load(positions: Sequence[int]) -> Tensor:
        wanted = [entries[position] for position in positions]
        absent = [entry for entry in wanted if entry not in kept]
        fresh = dict(zip(absent, pixels.load(absent, transform), strict=True))
        return as_tensor([kept[entry] if entry in kept else fresh[entry] for entry in wanted])

    shapes, formats = [row[1] for row in rows], [row[2] for row in rows]
    return Selection(order.digest(ordered), entries, shapes, load, formats, len(faults))
