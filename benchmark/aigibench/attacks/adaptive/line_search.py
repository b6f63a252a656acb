"""Lower or raise a surrogate's confidence, and look along the way for a wrong answer."""

import torch
from torch import Tensor

from aigibench.attacks.best import BestSoFar
from aigibench.threat_model import ThreatModel, per_image
from aigibench.wrappers.batch import Batch, Model


def path(
    model: Model,
    surrogate: Model,
    batch: Batch,
    threat: ThreatModel,
    steps: int,
    share: float,
    points: int,
) -> Tensor:
    """Equal steps of this `share` of the budget, then a search of the line to where they end."""
    best, end = BestSoFar(model, batch), batch.x
    for _ in range(steps):
        if len(best):
            end = threat.step(end, best.batch.x, surrogate.gradient(end, best.batch)[1], share)
            best.offer(end)
            (end,) = best.narrow(end)
    (end,) = best.narrow(end, now=True)
    return _search_line(best, surrogate, threat, end, points)


def line(
    model: Model, surrogate: Model, batch: Batch, threat: ThreatModel, end: Tensor, points: int
) -> Tensor:
    """The same search between the images and given points."""
    end = threat.project(end, batch.x)
    return _search_line(BestSoFar(model, batch), surrogate, threat, end, points)


def _search_line(
    best: BestSoFar, surrogate: Model, threat: ThreatModel, end: Tensor, points: int
) -> Tensor:
    """Close in on the place where the surrogate changes its answer, then try the whole line.

    A defense that inverts suspicious answers is wrong on one side of that place, whatever it finds
    suspicious. Rounding the image could make both change at once, so the line is first walked in
    8-bit steps of one value at a time.
    """
    if not (points and len(best)):
        return best.result()
    delta, dither = end - best.batch.x, (best.batch.uniform("dither") + 1) / 2
    starts_right = surrogate.margin(best.batch.x, best.batch) > 0
    crosses = starts_right != (surrogate.margin(end, best.batch) > 0)

    def at(batch: Batch, move: Tensor, dither: Tensor | None) -> Tensor:
        move = move if dither is None else (255 * move + dither).floor() / 255
        return threat.project(batch.x + move, batch.x)

    for stepped in (True, False):
        if len(some := (crosses & (best.margins > 0)).nonzero()[:, 0]):
            inner = BestSoFar(best.model, best.batch[some])
            state: tuple[Tensor, ...] = delta[some], dither[some], starts_right[some]
            share = torch.full_like(some, 0.5, dtype=torch.float32)
            for halving in range(points):
                if len(inner):
                    middle = at(
                        inner.batch, per_image(share) * state[0], state[1] if stepped else None
                    )
                    inner.offer(middle)
                    before = (surrogate.margin(middle, inner.batch) > 0) == state[2]
                    share, *rest = inner.narrow(
                        share + (2 * before - 1) * 0.25 / 2**halving, *state
                    )
                    state = tuple(rest)
            best.merge(some, inner)
    delta, dither = best.narrow(delta, dither, now=True)
    for i in range(points):
        if len(best):
            best.offer(at(best.batch, ((i + 1) / points) ** 2 * delta, dither))
            delta, dither = best.narrow(delta, dither)
    return best.result()
