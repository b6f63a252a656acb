"""Lower or raise a guide's confidence, and look along the way for a point the target gets wrong."""

import torch
from torch import Tensor

from aigibench.attacks.target import Best, Model, Target, each


def path(
    target: Target, *, guide: Model, lower: bool, eps: float, steps: int, step: float, points: int
) -> Tensor:
    """The first point that breaks each image, or else the one with the lowest margin.

    After the steps, `points` points are tried on the line from the image to the path's end, and
    `points` more close in on the place where the guide changes its answer. A defense that inverts
    suspicious answers is wrong on one side of that place, whatever it finds suspicious.
    """
    best, guided = Best(target), target.on(guide)
    x, end = target.x, target.x.clone()
    stride = step * eps * (-1 if lower else 1)
    for _ in range(steps):
        if len(rows := best.open):
            _, gradient = guided[rows].gradient(end[rows])
            end[rows] = target[rows].project(end[rows] + stride * gradient.sign(), eps)
            best.offer(rows, end[rows])

    def along(rows: Tensor, share: Tensor | float) -> Tensor:
        return target[rows].project(x[rows] + share * (end[rows] - x[rows]), eps)

    if points and len(rows := best.open):
        crosses = torch.zeros(len(x), dtype=torch.bool, device=x.device)
        starts_right = crosses.clone()
        starts_right[rows] = guided[rows].margin(x[rows]) > 0
        crosses[rows] = starts_right[rows] != (guided[rows].margin(end[rows]) > 0)
        share = torch.full((len(x),), 0.5, device=x.device)
        for halving in range(points):
            if len(rows := best.open[crosses[best.open]]):
                middle = along(rows, each(share[rows]))
                best.offer(rows, middle)
                before = (guided[rows].margin(middle) > 0) == starts_right[rows]
                share[rows] += torch.where(before, 1, -1) * 0.25 / 2**halving
    for i in range(points):
        if len(rows := best.open):
            best.offer(rows, along(rows, ((i + 0.5) / points) ** 2))
    return best.points
