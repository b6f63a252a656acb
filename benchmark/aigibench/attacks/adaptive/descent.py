"""Sign steps with momentum, which shrink from the whole width of the ball to nothing."""

import math

import torch
from torch import Tensor

from aigibench.attacks.base import AttackContext
from aigibench.attacks.best import BestSoFar
from aigibench.threat_model import ThreatModel, per_image
from aigibench.wrappers.batch import Batch, Model

_MOMENTUM = 0.5
_SPRINT = 4  # steps of a quarter of the budget


def descend(
    model: Model,
    surrogate: Model,
    batch: Batch,
    threat: ThreatModel,
    steps: int,
    *,
    start: Tensor,
    widest: float = 2,
    check_every: int = 1,
) -> Tensor:
    """Follow the surrogate's gradient, and keep the point that is worst for the model.

    `widest` is the first step as a share of the budget. A negative one raises the margin.
    """
    best, points, velocity = BestSoFar(model, batch), start, torch.zeros_like(start)
    for step in range(steps):
        margin, gradient = surrogate.gradient(points, best.batch)
        if surrogate is model or (step and step % check_every == 0):
            best.offer(points, margin if surrogate is model else None)
        size = gradient.abs().mean((1, 2, 3)).clamp_min(1e-38)
        velocity = torch.addcdiv(_MOMENTUM * velocity, gradient, per_image(size))
        points, velocity = best.narrow(points, velocity)
        if not len(best):
            return best.result()
        share = widest * (1 + math.cos(math.pi * step / steps)) / 2
        points = threat.step(points, best.batch.x, velocity, share)
    best.offer(points)
    return best.result()


def sprint(context: AttackContext, model: Model, batch: Batch) -> Tensor:
    """The few short steps that break an image of an undefended detector.

    The judge checks each step, so that its verdict on the last is already there. An image is given
    up once steps like its last could not reach the boundary.
    """
    points, (_, before) = batch.x.clone(), context.judged(batch, batch.x)
    left = torch.arange(len(batch))
    for step in range(_SPRINT):
        some = batch[left]
        _, gradient = model.gradient(points[left], some)
        points[left] = moved = context.threat.step(points[left], some.x, gradient, 1 / _SPRINT)
        picks, margins = context.judged(some, moved)
        hopeful = (picks > 0) & (margins < 2 * (_SPRINT - step - 1) * (before - margins))
        if not len(left := left[hopeful]):
            break
        before = margins[hopeful]
    return points
