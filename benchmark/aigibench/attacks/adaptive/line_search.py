"""Lower or raise a surrogate's confidence, and look along the way for a wrong answer."""

from collections.abc import Callable

import torch
from pydantic import PositiveInt
from torch import Tensor

from aigibench.attacks.best import BestSoFar, LazyBestSoFar
from aigibench.attacks.pgd import Pgd
from aigibench.threat_model import ThreatModel, per_image
from aigibench.wrappers.batch import Batch, Model


class Paths(Pgd):
    points: PositiveInt  # on each line


def path(
    model: Model,
    surrogate: Model,
    batch: Batch,
    threat: ThreatModel,
    settings: Paths,
    *,
    lower: bool,
    bisect: bool,
) -> Tensor:
    """The first point that breaks each image, or else the one with the lowest margin."""
    best, end = LazyBestSoFar(model, batch), batch.x.clone()
    for _ in range(settings.steps):
        if len(left := best.open):
            _, gradient = surrogate.gradient(end[left], batch[left])
            share = settings.step if lower else -settings.step
            end[left] = threat.step(end[left], batch.x[left], gradient, share)
            best.offer(left, end[left])
    if bisect:
        _search_line(best, surrogate, threat, end, settings.points)
    return best.finish()


def line(
    model: Model, surrogate: Model, batch: Batch, threat: ThreatModel, end: Tensor, points: int
) -> Tensor:
    """The same search between the images and given points."""
    best = LazyBestSoFar(model, batch)
    _search_line(best, surrogate, threat, threat.project(end, batch.x), points)
    return best.finish()


def _search_line(
    best: BestSoFar, surrogate: Model, threat: ThreatModel, end: Tensor, points: int
) -> None:
    """Close in on the place where the surrogate changes its answer, then try the whole line.

    A defense that inverts suspicious answers is wrong on one side of that place, whatever it finds
    suspicious. Rounding the image could make both change at once, so the line is first walked in
    8-bit steps of one value at a time.
    """
    if not len(left := best.open):
        return
    batch = best.batch
    x, delta, dither = batch.x, end - batch.x, (batch.uniform("dither") + 1) / 2

    def smooth(some: Tensor, share: Tensor | float) -> Tensor:
        return threat.project(x[some] + share * delta[some], x[some])

    def stepped(some: Tensor, share: Tensor | float) -> Tensor:
        levels = (255 * share * delta[some] + dither[some]).floor()
        return threat.project(x[some] + levels / 255, x[some])

    def is_right(some: Tensor, at: Tensor) -> Tensor:
        return surrogate.margin(at, batch[some]) > 0

    starts_right = torch.zeros(len(x), dtype=torch.bool, device=x.device)
    crosses = starts_right.clone()
    starts_right[left] = is_right(left, x[left])
    crosses[left] = starts_right[left] != is_right(left, end[left])
    along: Callable[[Tensor, Tensor | float], Tensor]
    for along in (stepped, smooth):
        share = torch.full((len(x),), 0.5, device=x.device)
        for halving in range(points):
            if len(left := best.open[crosses[best.open]]):
                middle = along(left, per_image(share[left]))
                best.offer(left, middle)
                before = is_right(left, middle) == starts_right[left]
                share[left] += torch.where(before, 1, -1) * 0.25 / 2**halving
    for i in range(points):
        if len(left := best.open):
            best.offer(left, stepped(left, ((i + 1) / points) ** 2))
