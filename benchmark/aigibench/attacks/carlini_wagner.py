"""The L2 attack of Carlini & Wagner (2017)."""

import math

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from aigibench.attacks.base import Attack, Steps, unbounded
from aigibench.threat_model import per_image
from aigibench.wrappers.batch import Batch, Model


class CarliniWagner(Steps):
    kappa: NonNegativeFloat
    rounds: PositiveInt
    lr: PositiveFloat


def carlini_wagner(
    model: Model, batch: Batch, *, kappa: float, rounds: int, steps: int, lr: float
) -> Tensor:
    """The nearest point found that is wrong by `kappa`, or else the one with the lowest margin.

    Minimises |delta|^2 + c * max(margin, -kappa) with Adam in tanh space. The search over c starts
    from the value that a linear model would need, so it suits any scale of logits. Until an image
    has been won, each round goes on from where the last one stopped.
    """
    x = batch.x
    margin, gradient = model.gradient(x, batch)
    best, best_margin = x.clone(), margin
    best_distance = torch.where(margin <= -kappa, 0.0, torch.inf)
    slope = gradient.double().flatten(1).square().sum(1)
    c = torch.where(slope > 0, 8 * (margin + kappa).abs() / slope, 1.0)
    low, high = torch.zeros_like(c), torch.full_like(c, torch.inf)

    w = start = torch.atanh((2 * x - 1) * (1 - 1e-4))
    for _ in range(rounds):
        w = torch.where(per_image(best_distance.isinf()), w, start)
        adam = torch.optim.Adam([w], lr)
        won = torch.zeros_like(c, dtype=torch.bool)
        for step in range(steps):
            squashed = w.tanh()
            points = (squashed + 1) / 2
            margin, gradient = model.gradient(points, batch)
            distance = (points - x).flatten(1).square().sum(1)

            wins = margin <= -kappa
            never_won = best_distance.isinf() & (margin < best_margin)
            better = torch.where(wins, distance < best_distance, never_won)
            best = torch.where(per_image(better), points, best)
            best_margin = torch.where(better, margin, best_margin)
            best_distance = torch.where(better & wins, distance, best_distance)
            won |= wins

            pull = (per_image(c * ~wins) * gradient).float()
            w.grad = (2 * (points - x) + pull) * (1 - squashed.square()) / 2
            adam.param_groups[0]["lr"] = lr * (1 + math.cos(math.pi * step / steps)) / 2
            adam.step()
        low, high = torch.where(won, low, c), torch.where(won, c, high)
        c = torch.where(high.isinf(), 10 * c, torch.where(low > 0, (low * high).sqrt(), c / 4))
    return best


CONFIDENT = Attack(
    name="cw",
    summary="C&W L2, confident",
    knows="detector",
    needs="gradient",
    place=20,
    settings=CarliniWagner,
    run=lambda context, batch, s: carlini_wagner(context.models.detector, batch, **dict(s)),
    bound=unbounded,
    max_queries=lambda settings: settings.rounds * settings.steps,
)
ADAPT2 = Attack(
    name="adapt2",
    summary="C&W L2, minimal",
    knows="detector",
    needs="gradient",
    place=70,
    settings=CarliniWagner,
    run=CONFIDENT.run,
    bound=unbounded,
    max_queries=CONFIDENT.max_queries,
)
