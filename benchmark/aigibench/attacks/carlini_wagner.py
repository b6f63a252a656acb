"""The L2 attack of Carlini & Wagner (2017)."""

import math

import torch
from torch import Tensor

from aigibench.attacks.target import Target, each


def carlini_wagner(target: Target, *, kappa: float, rounds: int, steps: int, lr: float) -> Tensor:
    """The nearest point found that is wrong by `kappa`, or else the one with the lowest margin.

    Minimises |delta|^2 + c * max(margin, -kappa) with Adam in tanh space. The search over c starts
    from the value that a linear model would need, so it suits any scale of logits. Until an image
    has been won, each round goes on from where the last one stopped.
    """
    x = target.x
    margin, gradient = target.gradient(x)
    best, best_margin = x.clone(), margin
    best_distance = torch.where(margin <= -kappa, 0.0, torch.inf)
    slope = gradient.double().flatten(1).square().sum(1)
    c = torch.where(slope > 0, 8 * (margin + kappa).abs() / slope, 1.0)
    low, high = torch.zeros_like(c), torch.full_like(c, torch.inf)

    w = start = torch.atanh((2 * x - 1) * (1 - 1e-4))
    for _ in range(rounds):
        w = torch.where(each(best_distance.isinf()), w, start)
        adam = torch.optim.Adam([w], lr)
        won = torch.zeros_like(c, dtype=torch.bool)
        for step in range(steps):
            squashed = w.tanh()
            points = (squashed + 1) / 2
            margin, gradient = target.gradient(points)
            distance = (points - x).flatten(1).square().sum(1)

            wins = margin <= -kappa
            never_won = best_distance.isinf() & (margin < best_margin)
            better = torch.where(wins, distance < best_distance, never_won)
            best[better] = points[better]
            best_margin = torch.where(better, margin, best_margin)
            best_distance = torch.where(better & wins, distance, best_distance)
            won |= wins

            pull = (each(c * ~wins) * gradient).float()
            w.grad = (2 * (points - x) + pull) * (1 - squashed.square()) / 2
            adam.param_groups[0]["lr"] = lr * (1 + math.cos(math.pi * step / steps)) / 2
            adam.step()
        low, high = torch.where(won, low, c), torch.where(won, c, high)
        c = torch.where(high.isinf(), 10 * c, torch.where(low > 0, (low * high).sqrt(), c / 4))
    return best
