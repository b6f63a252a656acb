"""Expectation over transformation (EOT; Athalye et al. 2018): a random module's mean over draws."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from aigibench import randomness
from aigibench.threat_model import per_image
from aigibench.wrappers.batch import Batch
from aigibench.wrappers.batching import MicroBatcher
from aigibench.wrappers.checked import CheckedModule
from aigibench.wrappers.margin import MarginModel, is_right

_DRAW_PIXELS = 2**18
# A search takes this many draws for a gradient, and for a first look at a point.
_FOR_A_GRADIENT, _FOR_A_LOOK = 5, 1
_FOR_A_PICK = 5


@dataclass(frozen=True)
class EOT(MarginModel):
    draws: int = 1
    # A surrogate's margin is the plain mean. The defense's own counts its right answers first.
    mean_margin: bool = False

    @cached_property
    def _alone(self) -> MarginModel:
        """For copies of one image, which go into one call unless memory runs out."""
        return MarginModel(
            self.checked, self.forward, MicroBatcher(self.batcher.device, self.draws)
        )

    def scores(self, points: Tensor, seeds: list[int], fake: Tensor | None = None) -> Tensor:
        """Each image gets draws of its own, whichever others are judged with it.

        The labels are given for the draws that pick a clean image. If the first few are right they
        stand for all, which only leaves the choice to the attacks.
        """
        logits = points.new_empty(len(points), self.draws, dtype=torch.float64)
        copies = min(self.checked.copies, 1 + _DRAW_PIXELS // points[0, 0].numel())
        first = min(copies, self.draws if fake is None else _FOR_A_PICK)
        for i, (point, row, seed) in enumerate(zip(points, logits, seeds, strict=True)):
            done = 0
            for call, some in enumerate(filter(len, (row[:first], *row[first:].split(copies)))):
                randomness.reseed(randomness.derive(seed, call))
                before = None if call or len(some) == self.draws else randomness.snapshot()
                some[:], done = (
                    self._alone.logits(point.expand(len(some), -1, -1, -1))[0],
                    done + len(some),
                )
                settled = (
                    fake is not None and done == _FOR_A_PICK and is_right(row[:done], fake[i]).all()
                )
                if settled or (before and before == randomness.snapshot()):  # or nothing was drawn
                    row[:] = row[torch.arange(self.draws) % done]
                    break
        return logits

    def _drawn(
        self, points: Tensor, batch: Batch, draws: int, gradient: bool
    ) -> tuple[Tensor, Tensor]:
        """Logits `(N, draws)` and their summed gradient, from batches of images times draws."""
        copies = max(1, min(self.checked.copies, self.batcher.planned(points.shape) // len(points)))
        logits, total = [], torch.zeros_like(points)
        randomness.reseed(randomness.derive(batch.seeds[0], "search", int(batch.queries[0]), draws))
        for done in range(0, draws, copies):
            found, slopes = self.logits(
                points.repeat(some := min(copies, draws - done), 1, 1, 1), gradient
            )
            logits.append(found.view(some, -1))
            total += slopes.view(some, *points.shape).sum(0) if gradient else 0
        return torch.cat(logits).T, total

    def _pooled(self, margins: Tensor) -> Tensor:
        mean = margins.mean(1)
        if self.mean_margin or self.draws == 1:
            return mean
        # First the share of draws that are right, then their mean margin. Below 0: none is.
        tie_break = mean / (self.scale + mean.abs()) / (2.001 * self.draws)
        return self.scale * ((margins > 0).double().mean(1) + tie_break)

    def margin(self, points: Tensor, batch: Batch) -> Tensor:
        """One right draw shows that a point is no break, so most points get only a first look."""
        look = min(self.draws, _FOR_A_GRADIENT if self.mean_margin else _FOR_A_LOOK)
        margins = self._margins(self._drawn(points, batch, look, False)[0], batch)
        pooled = self._pooled(margins)
        if (
            not self.mean_margin
            and look < self.draws
            and len(wrong := (margins < 0).all(1).nonzero()[:, 0])
        ):
            more, _ = self._drawn(points[wrong], batch, self.draws - look, False)
            pooled[wrong] = self._pooled(
                torch.cat([margins[wrong], self._signed(more, batch.fake[wrong])], 1)
            )
        return pooled

    def gradient(self, points: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        logits, total = self._drawn(points, batch, min(self.draws, _FOR_A_GRADIENT), True)
        return self._margins(logits, batch).mean(1), total.mul_(per_image(batch.sign))


def margin_model(checked: CheckedModule, batcher: MicroBatcher, draws: int) -> MarginModel:
    if checked.random:
        return EOT(checked, checked.module, batcher, draws=draws)
    return MarginModel(checked, checked.module, batcher)
