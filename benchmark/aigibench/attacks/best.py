"""Keep the best point that a search has seen for each image."""

from dataclasses import replace

import torch
from torch import Tensor

from aigibench.wrappers.batch import Batch, Model


class BestSoFar:
    """The point with the lowest margin. An image is open until a point breaks it."""

    def __init__(self, model: Model, batch: Batch) -> None:
        self.model, self.batch, self.points = model, batch, batch.x.clone()
        self.margins = batch.x.new_full((len(batch),), torch.inf, dtype=torch.float64)

    @property
    def open(self) -> Tensor:
        return (self.margins > 0).nonzero()[:, 0]

    def record(self, indices: Tensor, points: Tensor, margins: Tensor) -> None:
        better = margins < self.margins[indices]
        self.margins[indices[better]], self.points[indices[better]] = (
            margins[better],
            points[better],
        )

    def offer(self, indices: Tensor, points: Tensor) -> None:
        self.record(indices, points, self.model.margin(points, self.batch[indices]))


class LazyBestSoFar(BestSoFar):
    """The same result, but unbroken points are only ranked for images that no later one breaks.

    One right draw shows that a random defense is unbroken. Ranking the point takes all of them.
    """

    def __init__(self, model: Model, batch: Batch) -> None:
        super().__init__(model, batch)
        self._unranked: list[tuple[Tensor, Tensor, Tensor]] = []

    def offer(self, indices: Tensor, points: Tensor) -> None:
        counts = self.batch.counts.clone()  # they seed the draws
        margins = self.model.margin(points, self.batch[indices], early_exit=True)
        self.record(indices, points, margins)
        if (unranked := margins.isinf()).any():
            self._unranked.append((indices[unranked], points[unranked], counts))

    def finish(self) -> Tensor:
        for indices, points, counts in self._unranked:
            left = self.margins[indices] > 0
            then = replace(self.batch.afresh(), counts=counts)[indices[left]]
            self.record(indices[left], points[left], self.model.margin(points[left], then))
        return self.points
