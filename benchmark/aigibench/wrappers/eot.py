"""Expectation over transformation (EOT; Athalye et al. 2018): a random module's mean over draws."""

from dataclasses import dataclass

import torch
from torch import Tensor

from aigibench import randomness
from aigibench.wrappers.batch import Batch
from aigibench.wrappers.batching import MicroBatcher
from aigibench.wrappers.checked import CheckedModule
from aigibench.wrappers.margin import MarginModel, is_right

# Copies of one image that a random module sees at once. It shapes the draws, so it is fixed, and
# it is small because the copies may share some of their draws.
_COPIES = 5
_DRAW_PIXELS = 2**18


@dataclass(frozen=True)
class EOT(MarginModel):
    draws: int = 1
    # A surrogate's margin is the plain mean. The defense's own counts its right answers first.
    mean_margin: bool = False

    def _draws(
        self, point: Tensor, seed: int, gradient: bool, until_right: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """One image's logits, NaN where they were not needed, and the sum of their gradients."""
        logits = point.new_full((self.draws,), torch.nan, dtype=torch.float64)
        total = torch.zeros_like(point)
        most = (
            1 if self.checked.shares_draws else min(_COPIES, 1 + _DRAW_PIXELS // point[0].numel())
        )
        one_call = MarginModel(self.checked, self.forward, MicroBatcher(point.device, most))
        for call, some in enumerate(logits.split(most)):
            randomness.reseed(randomness.derive(seed, call))
            before = None if call else randomness.snapshot()
            found, slopes = one_call.logits(point.repeat(len(some), 1, 1, 1), [], gradient)
            some[:] = found[:, 0]
            total += slopes.sum(0)
            if before and before == randomness.snapshot():  # nothing was drawn for this image
                return logits[:1].expand(self.draws), total * (self.draws / len(some))
            if until_right is not None and is_right(some, until_right).any():
                break
        return logits, total

    def logits(
        self,
        points: Tensor,
        seeds: list[int],
        gradient: bool = False,
        until_right: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Given the labels as `until_right`, an image's draws end once one of them is right."""
        logits = points.new_empty(len(points), self.draws, dtype=torch.float64)
        total = torch.zeros_like(points)
        for i, seed in enumerate(seeds):  # each image is seeded apart
            label = None if until_right is None else until_right[i]
            logits[i], total[i] = self._draws(points[i], seed, gradient, label)
        return logits, total

    def _seeds(self, batch: Batch) -> list[int]:
        both = zip(batch.seeds, batch.queries.tolist(), strict=True)
        return [randomness.derive(seed, "search", queries) for seed, queries in both]

    def _pooled(self, margins: Tensor) -> Tensor:
        mean = margins.mean(1)
        if self.mean_margin or self.draws == 1:
            return mean
        # First the share of draws that are right, then their mean margin. Below 0: none is.
        tie_break = mean / (self.scale + mean.abs()) / (2.001 * self.draws)
        return self.scale * ((margins > 0).double().mean(1) + tie_break)

    def margin(self, points: Tensor, batch: Batch, early_exit: bool = False) -> Tensor:
        if self.mean_margin or not early_exit:
            return super().margin(points, batch)
        logits, _ = self.logits(points, self._seeds(batch), until_right=batch.fake)
        margin = self._pooled(self._margins(logits, batch))
        return margin.masked_fill(margin > 0, torch.inf)


def margin_model(checked: CheckedModule, batcher: MicroBatcher, draws: int) -> MarginModel:
    if checked.random:
        return EOT(checked, checked.module, batcher, draws=draws)
    return MarginModel(checked, checked.module, batcher)
