"""The black-box Square attack (Andriushchenko et al. 2020).

Given the same draws, it returns pyautoattack's points to the bit. It changes each square in place,
where the library copies all images a dozen times per query.
"""

import math

import torch
from pyautoattack.square import SquareAttack
from torch import Tensor

from aigibench import randomness
from aigibench.attacks.target import Model, Target, each


def square(
    target: Target, *, eps: float, queries: int, seed: int, guide: Model | None = None
) -> Tensor:
    """The first misclassified point, or else the one with the target's or guide's lowest margin."""
    _, colours, height, width = target.x.shape
    share_of = SquareAttack(None, n_queries=queries, eps=eps, resc_schedule=False).p_selection
    generator = randomness.generator(seed, "squares")  # all images get the same squares

    def evaluate() -> tuple[Tensor, Tensor]:
        margin = target.margin(points).float()
        return margin, target.on(guide).margin(points).float() if guide else margin

    stripes = target.uniform("stripes", (colours, 1, width)).sign()
    found = points = (target.x + eps * stripes).clamp(0, 1)
    rows = torch.arange(len(target), device=found.device)
    margin, lowest = evaluate()
    for query in range(queries):
        if not (right := margin > 0).all():
            found[rows] = points.clone()
            target, rows, points, lowest = target[right], rows[right], points[right], lowest[right]
            if not len(rows):
                break
        side = min(max(round(math.sqrt(share_of(query) * height * width)), 1), height, width)
        top, left = (int((n - side) * torch.rand(1, generator=generator)) for n in (height, width))
        signs = (2 * torch.rand(colours, 1, 1, generator=generator) - 1).sign().to(found.device)

        window = ..., slice(top, top + side), slice(left, left + side)
        x, old = target.x[window], points[window].clone()
        points[window] = (old + 2 * eps * signs).clamp(x - eps, x + eps).clamp(0, 1)
        margin, loss = evaluate()
        points[window] = torch.where(each((loss < lowest) | (margin <= 0)), points[window], old)
        lowest = lowest.minimum(loss)
    return found.index_copy(0, rows, points)
