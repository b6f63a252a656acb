"""Keep the best point that a search has seen for each image, without making a GPU wait."""

import torch
from torch import Tensor

from aigibench.threat_model import per_image
from aigibench.wrappers.batch import Batch, Model

# Asking which images are broken stalls a GPU, so it is only asked once in so many steps.
_STEPS_BETWEEN_SYNCS = 25


class BestSoFar:
    """The first point that breaks each image, or else the one with the lowest margin.

    `batch` holds the images that are still worked on. A broken one keeps its point from then on,
    whether it has been dropped yet or not.
    """

    def __init__(self, model: Model, batch: Batch) -> None:
        self.model, self.batch, self._steps = model, batch, 0
        self.points = batch.x.clone()
        self.margins = batch.x.new_full((len(batch),), torch.inf, dtype=torch.float64)
        self._all, self._places = batch.x.clone(), torch.arange(len(batch), device=batch.x.device)

    def __len__(self) -> int:
        return len(self.batch)

    def offer(self, points: Tensor, margins: Tensor | None = None) -> None:
        """One point for each image of `batch`."""
        if margins is None:
            margins = self.model.margin(points, self.batch)
        better = (margins < self.margins) & (self.margins > 0)
        self.points = torch.where(per_image(better), points, self.points)
        self.margins = torch.where(better, margins, self.margins)

    def narrow(self, *state: Tensor, now: bool = False) -> tuple[Tensor, ...]:
        """Drop the broken images when that is due, from the search's own tensors too."""
        self._steps += 1
        due = now or self.points.is_cpu or self._steps % _STEPS_BETWEEN_SYNCS == 0
        if not due or len(left := (self.margins > 0).nonzero()[:, 0]) == len(self):
            return state
        self._all = self.result()
        self.batch, self._places = self.batch[left], self._places[left]
        self.points, self.margins = self.points[left], self.margins[left]
        return tuple(tensor[left] for tensor in state)

    def merge(self, indices: Tensor, other: "BestSoFar") -> None:
        """Take in a search that was run on these images of `batch`."""
        margins = other.margins.new_full((len(indices),), -1).index_copy(
            0, other._places, other.margins
        )
        none = torch.full_like(self.margins, torch.inf)
        self.offer(
            self.points.index_copy(0, indices, other.result()), none.index_copy(0, indices, margins)
        )

    def result(self) -> Tensor:
        """For all images."""
        return self._all.index_copy(0, self._places, self.points)
