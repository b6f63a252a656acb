"""What an attack is given: some images, and a model's margin on points near them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from aigibench import randomness


class Model(Protocol):
    """A margin is above 0 while the model is right, below 0 once it is wrong, and never 0."""

    @property
    def scale(self) -> float:
        """The size of a typical margin."""

    def margin(self, points: Tensor, batch: "Batch") -> Tensor: ...

    def gradient(self, points: Tensor, batch: "Batch") -> tuple[Tensor, Tensor]:
        """The margin and its gradient."""


@dataclass(frozen=True)
class Loaded:
    """Images of one size on the device."""

    x: Tensor  # (N,3,H,W)
    fake: Tensor  # (N,) bool
    seeds: Tensor  # (N,) int64 on the CPU, from the run's seed and each image's content
    positions: Tensor  # (N,) on the CPU: their places in the dataset's order


@dataclass(frozen=True)
class Batch:
    """Some of the loaded images. Indexing gives fewer, which keep adding to the same counts."""

    loaded: Loaded
    indices: Tensor  # on the CPU
    counts: Tensor  # queries so far, for each of the loaded images
    sources: dict[int, str] = field(default_factory=dict)  # by index: what found each candidate
    on_query: Callable[[int], None] = lambda images: None

    @staticmethod
    def of(loaded: Loaded) -> "Batch":
        return Batch(loaded, torch.arange(len(loaded.x)), torch.zeros_like(loaded.seeds))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, indices: Tensor | slice) -> "Batch":
        chosen = indices if isinstance(indices, slice) else indices.cpu()
        return replace(self, indices=self.indices[chosen])

    def afresh(self, on_query: Callable[[int], None] = lambda images: None) -> "Batch":
        """The same images, with counts of their own that start at 0."""
        return Batch(self.loaded, self.indices, torch.zeros_like(self.counts), {}, on_query)

    def around(self, points: Tensor) -> "Batch":
        """The same batch, with `points` in the place of its images."""
        x = self.loaded.x.index_copy(0, self.indices.to(points.device), points)
        return replace(self, loaded=replace(self.loaded, x=x))

    def showing(self, x: Tensor) -> "Batch":
        """A batch of its own, with other views of the same images. They may have another size."""
        seeds, positions = self.loaded.seeds[self.indices], self.loaded.positions[self.indices]
        return Batch.of(Loaded(x, self.fake, seeds, positions))

    @cached_property
    def x(self) -> Tensor:
        return self.loaded.x[self.indices]

    @cached_property
    def fake(self) -> Tensor:
        return self.loaded.fake[self.indices]

    @cached_property
    def sign(self) -> Tensor:
        """1 for fake and -1 for real."""
        return torch.where(self.fake, 1, -1)

    @property
    def seeds(self) -> list[int]:
        return self.loaded.seeds[self.indices].tolist()

    @property
    def positions(self) -> list[int]:
        return self.loaded.positions[self.indices].tolist()

    @property
    def queries(self) -> Tensor:
        return self.counts[self.indices]

    def count(self, queries: int | Tensor) -> None:
        """One call's draws for every image, or else each image's own number of calls."""
        self.counts.numpy()[self.indices.numpy()] += np.asarray(queries)  # quicker than torch
        self.on_query(len(self) if isinstance(queries, int) else int(queries.sum()))

    def credit(self, source: str) -> None:
        """Name what found these images' candidates, if that is not simply the attack."""
        self.sources.update(dict.fromkeys(self.indices.tolist(), source))

    def uniform(self, purpose: str, shape: tuple[int, ...] | None = None) -> Tensor:
        """Noise in [-1,1) for each image, whichever others share its batch."""
        generators = (randomness.generator(seed, purpose) for seed in self.seeds)
        draws = [torch.rand(shape or self.x.shape[1:], generator=g) for g in generators]
        return torch.stack(draws).to(self.x.device) * 2 - 1
