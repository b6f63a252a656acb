"""The L2 form of the Square attack (Andriushchenko et al. 2020, algorithm 3)."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from aigibench.attacks.best import BestSoFar
from aigibench.threat_model import ThreatModel
from aigibench.wrappers.batch import Batch

_TILES = 5  # along each side, at the start


def _length(values: Tensor) -> Tensor:
    return values.norm(dim=(-2, -1), keepdim=True).clamp_min(1e-12)


@cache
def _dipole(side: int) -> Tensor:
    """Of length 1: a peak above a trough. Each falls off in rectangular rings."""
    halves = []
    for rows, sign in ((side // 2, 1), (side - side // 2, -1)):
        down, across = ((torch.arange(size) - size // 2).abs() for size in (rows, side))
        heights = (1 / torch.arange(side // 2 + 1, 0, -1) ** 2).cumsum(0).flip(0)
        peak = heights[down[:, None].maximum(across)]
        halves.append(sign * peak / _length(peak))
    return (both := torch.cat(halves)) / _length(both)


def start(batch: Batch, threat: ThreatModel) -> Tensor:
    """Tiles of that pattern, each with a random sign for each colour."""
    colours, height, width = batch.x.shape[1:]
    side = max(1, min(height, width) // _TILES)
    signs = batch.uniform("tiles", (colours, -(-height // side), -(-width // side))).sign()
    tiles = torch.kron(signs, _dipole(side).to(signs)[None, None])[..., :height, :width]
    return threat.step(batch.x, batch.x, tiles, 1)


def search(
    best: BestSoFar,
    losses: Callable[[Tensor, Batch], Tensor],
    threat: ThreatModel,
    squares: Tensor,
    signs: Tensor,
) -> None:
    """Each query empties one square, and spends what that frees on the pattern in another."""
    (height, width), places = best.points.shape[2:], squares.tolist()
    for query, (top, left, side) in enumerate(places):
        if not len(best):
            return
        side = min(max(3, side | 1), height, width)
        filled, emptied = (
            (
                ...,
                slice(y := min(y0, height - side), y + side),
                slice(x := min(x0, width - side), x + side),
            )
            for y0, x0 in ((top, left), places[query - 1][:2])
        )
        delta = best.points - best.batch.x
        unused = (threat.eps**2 - delta.square().sum((1, 2, 3), True)).clamp_min(0) / delta.shape[1]
        before, pattern = _length(delta), _dipole(side).to(delta)
        change = signs[query] * (pattern.T if query % 2 else pattern)
        change = change + delta[filled] / _length(delta[filled])
        delta[filled] = delta[emptied] = 0
        freed = (before**2 - _length(delta) ** 2).clamp_min(0)
        delta[filled] = change / _length(change) * (freed + unused).sqrt()
        trial = threat.project(best.batch.x + delta, best.batch.x)
        best.offer(trial, losses(trial, best.batch))
        best.narrow()
