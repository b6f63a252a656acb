"""Crafted images on disk, so that one detector's defenses can all be shown the same ones."""

from collections.abc import Hashable
from typing import IO

import numpy as np
import torch
from torch import Tensor


class Shelf:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[Hashable, tuple[int, int]] = {}

    def take(self, key: Hashable) -> tuple[Tensor, int] | None:
        """An image, and the model calls that it took."""
        if key not in self._places:
            return None
        offset, calls = self._places[key]
        self._file.seek(offset)
        return torch.from_numpy(np.load(self._file)), calls

    def put(self, key: Hashable, point: Tensor, calls: int) -> None:
        offset = self._file.seek(0, 2)
        np.save(self._file, point.cpu().numpy())
        self._places[key] = offset, calls
