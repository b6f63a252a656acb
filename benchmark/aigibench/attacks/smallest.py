"""The smallest 8-bit change, in L2, that gets a wrong answer.

For a linear model that change is a multiple of the gradient, rounded to whole levels. So the search
averages gradients for a direction, and adjusts the multiple as DDN does (Rony et al. 2019).
"""

import math

import torch
from pydantic import PositiveInt
from torch import Tensor

from aigibench.attacks.base import Attack, AttackContext, Settings, unbounded
from aigibench.threat_model import L2, per_image
from aigibench.wrappers.batch import Batch, Model

_MOMENTUM = 0.95
_HALVINGS = 6


class Smallest(Settings):
    steps: PositiveInt = 60


class _Nearest:
    """The wrong answer that is nearest to each image, so far."""

    def __init__(self, model: Model, batch: Batch) -> None:
        self.model, self.batch, self.points = model, batch, batch.x.clone()
        self.lengths = torch.where(model.margin(batch.x, batch) < 0, 0, torch.inf)

    def offer(self, points: Tensor, margins: Tensor | None = None) -> Tensor:
        """Returns which of them are wrong."""
        wrong = (self.model.margin(points, self.batch) if margins is None else margins) < 0
        lengths = L2().distance(points - self.batch.x).where(wrong, torch.inf)
        self.points = points.where(per_image(lengths < self.lengths), self.points)
        self.lengths = lengths.minimum(self.lengths)
        return wrong


def _search(nearest: _Nearest, surrogate: Model, steps: int) -> None:
    batch, is_own = nearest.batch, surrogate is nearest.model
    levels = (255 * batch.x).round()

    def at(direction: Tensor, reach: Tensor) -> Tensor:
        """`reach` is the largest move, in levels. At one half, a single value moves."""
        top = direction.abs().amax((1, 2, 3)).clamp_min(1e-38)
        return (levels - direction / per_image(top) * per_image(reach)).round_().clamp_(
            0, 255
        ) / 255

    def free(gradient: Tensor) -> Tensor:
        return gradient * torch.where(gradient > 0, levels > 0, levels < 255)

    direction = L2().steepest(free(surrogate.gradient(batch.x, batch)[1]))
    excess = batch.x.new_full((len(batch),), 1.0)  # of the reach, over one half
    kept, high = direction, torch.full_like(excess, 255)
    for step in range(steps):
        margins, gradient = surrogate.gradient(points := at(direction, 0.5 + excess), batch)
        before = nearest.lengths
        wrong = nearest.offer(points, margins if is_own else None) | (margins < 0)
        better = (nearest.lengths < before) | (wrong & nearest.lengths.isinf())
        kept, high = direction.where(per_image(better), kept), excess.where(better, high)
        factor = 1.05 + (1 + math.cos(math.pi * step / steps)) ** 2 / 4
        excess = torch.where(wrong, excess / factor, excess * factor).clamp_max(255)
        direction = _MOMENTUM * direction + (1 - _MOMENTUM) * L2().steepest(free(gradient))
    low = torch.zeros_like(high)
    for _ in range(_HALVINGS):
        wrong = nearest.offer(points := at(kept, 0.5 + (middle := (low + high) / 2)))
        wrong = wrong if is_own else wrong | (surrogate.margin(points, batch) < 0)
        low, high = low.where(wrong, middle), middle.where(wrong, high)


def _run(context: AttackContext, batch: Batch, settings: Smallest) -> Tensor:
    models = context.models
    nearest = _Nearest(models.search_defense, batch)
    if len(left := nearest.lengths.nonzero()[:, 0]):
        right = _Nearest(models.search_defense, batch[left])
        own = [("own", models.search_defense)] if models.transparent else models.surrogates()
        for _, surrogate in own:
            _search(right, surrogate, settings.steps)
        nearest.points[left] = right.points
    return nearest.points


SMALLEST = Attack(
    name="smallest",
    summary="the smallest 8-bit change that gets a wrong answer",
    knows="defense",
    needs="gradient",
    place=40,
    settings=Smallest,
    run=_run,
    bound=unbounded,
    max_queries=lambda settings: 2 * (settings.steps + _HALVINGS),
)
