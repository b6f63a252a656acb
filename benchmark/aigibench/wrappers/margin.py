"""Margins and gradients of a module for the attacks: in chunks, and over draws if it is random."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from aigibench import randomness
from aigibench.attacks.target import Target, each
from aigibench.engine import repeats
from aigibench.engine.chunks import Chunks
from aigibench.engine.contract import Subject
from aigibench.engine.fast import Forward

_TINY = 1e-30
# Copies of one image that a random module sees at once. It shapes the draws, so it is fixed, and
# it is small because the copies may share some of their draws.
_COPIES = 5
_DRAW_PIXELS = 2**18


def is_right(logits: Tensor, fake: Tensor) -> Tensor:
    """A logit of 0 means real, and NaN is never right."""
    return torch.where(fake, logits > 0, logits <= 0)


@dataclass(frozen=True)
class Margins:
    subject: Subject
    forward: Forward  # the subject, or a faster copy
    chunks: Chunks
    draws: int = 1  # used if the subject is random
    # A copy's logits differ a little from the subject's. A search must pass the boundary by this
    # share of the scale, or attacks that stop right on it would be undone by the judge.
    guard: float = 0
    # Over draws, a guide's margin is the plain mean; the defense's own counts right answers first.
    soft: bool = False
    repeated: nn.Module | None = None  # see `repeats`

    @property
    def scale(self) -> float:
        return self.subject.scale

    def _call(self, x: Tensor, gradient: bool) -> tuple[Tensor, Tensor | None]:
        with torch.set_grad_enabled(gradient):
            output = self.forward(x := x.detach().requires_grad_(gradient))
            if not (gradient and output.requires_grad):
                return output.detach(), None
            (part,) = torch.autograd.grad(output.sum(), x, materialize_grads=True)
        return output.detach(), part.nan_to_num()

    def _draws(
        self, point: Tensor, key: int, gradient: bool, until_right: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """One image's logits, NaN where they were not needed, and the sum of their gradients."""
        logits = point.new_full((self.draws,), torch.nan, dtype=torch.float64)
        total = torch.zeros_like(point)
        most = min(_COPIES, 1 + _DRAW_PIXELS // point[0].numel())
        calls = list(enumerate(logits.split(1 if self.subject.shares_draws else most)))
        repeated = self.repeated if self.forward is self.subject else None
        if repeated and until_right is not None:
            calls.insert(0, (0, logits[:1]))  # TRIM draws copy by copy, so this is its first draw
        with repeats.asked_once(repeated, point) if repeated else nullcontext():
            for call, some in calls:
                randomness.reseed(randomness.derive(key, call))
                before = None if call else randomness.snapshot()
                some[:], part = self._call(point.repeat(len(some), 1, 1, 1), gradient)
                if part is not None:
                    total += part.sum(0)
                if before and before == randomness.snapshot():  # nothing was drawn for this image
                    return logits[:1].expand(self.draws), total * (self.draws / len(some))
                if until_right is not None and is_right(some, until_right).any():
                    break
        return logits, total

    def run(
        self,
        points: Tensor,
        keys: list[int],
        gradient: bool = False,
        until_right: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Logits `(N, draws)` and, if asked, the sum of their gradients. `keys` seed the draws.

        Given the images' labels as `until_right`, an image's draws end once one of them is right.
        """
        random = self.subject.random
        logits = points.new_empty(len(points), self.draws if random else 1, dtype=torch.float64)
        total = torch.zeros_like(points) if gradient else points[:0]
        # NumPy inside a module would refuse an input that wants a gradient.
        gradient &= self.forward is not self.subject or self.subject.differentiable

        def work(rows: slice) -> None:
            logits[rows, 0], part = self._call(points[rows], gradient)
            if part is not None:
                total[rows] = part

        if not random:
            self.chunks.each(len(points), (points.shape[2], points.shape[3]), work)
            return logits, total
        for row, key in enumerate(keys):  # each image is seeded apart
            label = None if until_right is None else until_right[row]
            logits[row], part = self._draws(points[row], key, gradient, label)
            if gradient:
                total[row] = part
        return logits, total

    def _evaluate(self, points: Tensor, target: Target, gradient: bool) -> tuple[Tensor, Tensor]:
        if not len(points):
            return points.new_zeros(0, dtype=torch.float64), points
        keys = []
        if self.subject.random:
            spent = target.calls[target.rows].tolist()
            keys = [
                randomness.derive(s, "search", n) for s, n in zip(target.seeds, spent, strict=True)
            ]
        fake, hasty = target.fake, target.hasty and self.subject.random and not self.soft
        logits, total = self.run(points, keys, gradient, fake if hasty else None)
        target.count(logits.shape[1])
        sign = torch.where(fake, 1, -1)
        logits = logits + sign[:, None] * (logits != 0) * (self.guard * self.scale)
        right = is_right(logits, fake[:, None])
        sizes = logits.abs().nan_to_num(0).clamp(_TINY, 1e38)
        margin = torch.where(right, sizes, -sizes).mean(1)
        if logits.shape[1] > 1 and not self.soft:
            # First the share of draws that are right, then their mean margin. Below 0: none is.
            tie_break = margin / (self.scale + margin.abs()) / (2.001 * self.draws)
            margin = self.scale * (right.double().mean(1) + tie_break)
        if hasty:
            margin = margin.masked_fill(margin > 0, torch.inf)
        return margin, total.mul_(each(sign)) if gradient else total

    def margin(self, points: Tensor, target: Target) -> Tensor:
        return self._evaluate(points, target, gradient=False)[0]

    def gradient(self, points: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        return self._evaluate(points, target, gradient=True)
