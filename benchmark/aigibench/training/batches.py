"""Shuffled, augmented training batches, with a bounded number of images in memory."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from aigibench.data import index, pixels
from aigibench.data.decode import BadImage, Preprocess

_WINDOW_BYTES = 2**29


def _sent(values: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, so that the next batch is put together while a GPU works on this one."""
    found = torch.from_numpy(values)
    return (found.pin_memory() if device.type == "cuda" else found).to(device, non_blocking=True)


class Batches:
    """Decodes a window of images at a time. A dataset that fits in one window is decoded once."""

    def __init__(self, table: pa.Table, preprocess: Preprocess, size: int, skip: bool) -> None:
        assert preprocess.crop
        self.table, self.preprocess, self.size, self.skip = table, preprocess, size, skip
        self.crop = preprocess.crop
        self.window = max(1, _WINDOW_BYTES // (3 * self.crop**2) // size) * size
        self.skipped: set[int] = set()
        self._kept: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return -(-len(self.table) // self.size)

    def _crops(self, rows: np.ndarray, corners: np.ndarray) -> dict[int, np.ndarray]:
        """A crop of each row's image, at `corners[row]` as a share of the room to move."""
        found = {row: self._kept[row] for row in rows if row in self._kept}
        rows = np.array(
            [row for row in rows if row not in found and row not in self.skipped], dtype=int
        )
        faults = []
        for place, result in pixels.stream(
            index.entries(self.table.take(rows)), self.preprocess.scale
        ):
            row = rows[place]
            if isinstance(result, BadImage):
                faults.append(result)
                self.skipped.add(row)
                continue
            room = np.array(result.pixels.shape[:2]) - self.crop
            top, left = (corners[row] * (room + 1)).astype(int)
            found[row] = result.pixels[top : top + self.crop, left : left + self.crop].copy()
            if not room.any() and len(self.table) <= self.window:
                self._kept[row] = found[row]
        pixels.report(faults, self.skip)
        return found

    def epoch(self, seed: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        random = np.random.default_rng(seed)
        order = random.permutation(len(self.table))
        corners, mirrored = random.random((len(order), 2)), random.random(len(order)) < 0.5
        labels = self.table["label"].to_numpy()
        for start in range(0, len(order), self.window):
            window = order[start : start + self.window]
            crops = self._crops(window, corners)
            for first in range(0, len(window), self.size):
                rows = [row for row in window[first : first + self.size].tolist() if row in crops]
                if len(rows) > 1:  # batch normalisation needs two
                    x = _sent(np.stack([crops[row] for row in rows]), device)
                    x = x.flip(2).where(_sent(mirrored[rows], device).view(-1, 1, 1, 1), x)
                    yield x.permute(0, 3, 1, 2) / 255, _sent(labels[rows], device)
