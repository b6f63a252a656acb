"""The one judge: it checks a candidate, and scores it on the real defense in float32."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from aigibench import randomness
from aigibench.errors import UserError
from aigibench.threat_model import L2, SLACK, ThreatModel
from aigibench.wrappers.batch import Batch
from aigibench.wrappers.margin import MarginModel, is_right

# `logits` on the CPU for some points, from the draws of one purpose.
Logits = Callable[[Batch, Tensor, str], Tensor]


class IllegalCandidate(RuntimeError):
    """A fault in an attack. It fails the run, so it can never pass for robustness."""


class Verdict(NamedTuple):
    """For a random defense the first four are means over draws."""

    correct: float
    pick: float  # `correct` on other draws, which alone may choose between candidates
    correct_8bit: float
    score: float
    linf: float
    l2: float


def check(x: Tensor, points: Tensor, bound: ThreatModel | None) -> None:
    if points.shape != x.shape or points.dtype != torch.float32:
        raise IllegalCandidate(f"Got {points.dtype} {points.shape} for images {x.shape}.")
    low, high = points.aminmax()
    if not (low >= 0 and high <= 1):
        raise IllegalCandidate("A candidate is not finite, or not in [0,1].")
    if bound and (moved := bound.norm.distance(points - x).max()) > bound.eps + SLACK:
        raise IllegalCandidate(f"A candidate moved {moved:.6f}; the budget is {bound.eps:.6f}.")


def logits(
    defense: MarginModel,
    points: Tensor,
    seeds: list[int],
    purpose: str = "score",
    fake: Tensor | None = None,
) -> Tensor:
    """`(N, draws)`. All candidates for an image meet the same draws."""
    before = randomness.snapshot()
    found = defense.scores(points, [randomness.derive(seed, purpose) for seed in seeds], fake)
    if not defense.checked.random and randomness.snapshot() != before:
        raise UserError(
            f"{defense.checked.who} draws random numbers for some images only. "
            "Give it the attribute `random = True`."
        )
    return found


def accuracy(found: Tensor, batch: Batch) -> Tensor:
    return is_right(found, batch.fake.cpu()[:, None]).double().mean(1)


def verdicts(logits_of: Logits, batch: Batch, points: Tensor) -> list[Verdict]:
    scores = logits_of(batch, points, "score")
    correct, pick = accuracy(scores, batch), accuracy(logits_of(batch, points, "pick"), batch)
    rounded, correct_8bit = (points * 255).round() / 255, correct.clone()
    if (moved := ((rounded - points).abs().amax((1, 2, 3)) > 5 * SLACK).cpu()).any():
        correct_8bit[moved] = accuracy(
            logits_of(batch[moved], rounded[moved], "score"), batch[moved]
        )
    delta = (points - batch.x).flatten(1)
    values = correct, pick, correct_8bit, scores.mean(1), delta.abs().amax(1), L2().distance(delta)
    return list(map(Verdict._make, torch.stack([v.double().cpu() for v in values], 1).tolist()))
