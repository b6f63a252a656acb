"""Lower or raise a guide's confidence, and look along the way for a point the target gets wrong."""

from collections.abc import Callable

import torch
from torch import Tensor

from aigibench.attacks.target import Best, LazyBest, Model, Target, each


def path(
    target: Target, *, guide: Model, lower: bool, eps: float, steps: int, step: float, points: int
) -> Tensor:
    """The first point that breaks each image, or else the one with the lowest margin."""
    best, guided = LazyBest(target), target.on(guide)
    end = target.x.clone()
    stride = step * eps * (-1 if lower else 1)
    for _ in range(steps):
        if len(rows := best.open):
            _, gradient = guided[rows].gradient(end[rows])
            end[rows] = target[rows].project(end[rows] + stride * gradient.sign(), eps)
            best.offer(rows, end[rows])
    _search_line(best, guided, end, eps, points)
    return best.finish()


def line(target: Target, *, guide: Model, end: Tensor, eps: float, points: int) -> Tensor:
    """The same search between the images and given points."""
    best = LazyBest(target)
    _search_line(best, target.on(guide), target.project(end, eps), eps, points)
    return best.finish()


def _search_line(best: Best, guided: Target, end: Tensor, eps: float, points: int) -> None:
    """Close in on the place where the guide changes its answer, then try the whole line.

    A defense that inverts suspicious answers is wrong on one side of that place, whatever it finds
    suspicious. Rounding the image could make both change at once, so the line is first walked in
    8-bit steps of one value at a time.
    """
    if not (points and len(rows := best.open)):
        return
    x, delta = guided.x, end - guided.x
    dither = (guided.uniform("dither") + 1) / 2

    def smooth(rows: Tensor, share: Tensor | float) -> Tensor:
        return guided[rows].project(x[rows] + share * delta[rows], eps)

    def stepped(rows: Tensor, share: Tensor | float) -> Tensor:
        levels = (255 * share * delta[rows] + dither[rows]).floor()
        return guided[rows].project(x[rows] + levels / 255, eps)

    starts_right = torch.zeros(len(x), dtype=torch.bool, device=x.device)
    crosses = starts_right.clone()
    starts_right[rows] = guided[rows].margin(x[rows]) > 0
    crosses[rows] = starts_right[rows] != (guided[rows].margin(end[rows]) > 0)
    along: Callable[[Tensor, Tensor | float], Tensor]
    for along in (stepped, smooth):
        share = torch.full((len(x),), 0.5, device=x.device)
        for halving in range(points):
            if len(rows := best.open[crosses[best.open]]):
                middle = along(rows, each(share[rows]))
                best.offer(rows, middle)
                before = (guided[rows].margin(middle) > 0) == starts_right[rows]
                share[rows] += torch.where(before, 1, -1) * 0.25 / 2**halving
    for i in range(points):
        if len(rows := best.open):
            best.offer(rows, stepped(rows, ((i + 1) / points) ** 2))
