"""A module's margins and their gradients, for the attacks."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from aigibench.threat_model import per_image
from aigibench.wrappers.batch import Batch
from aigibench.wrappers.batching import MicroBatcher
from aigibench.wrappers.checked import CheckedModule, Forward

_TINY = 1e-30


def is_right(logits: Tensor, fake: Tensor) -> Tensor:
    """A logit of 0 means real, and NaN is never right."""
    return torch.where(fake, logits > 0, logits <= 0)


@dataclass(frozen=True)
class MarginModel:
    checked: CheckedModule
    forward: Forward  # the checked module, a faster copy of it, or a surrogate
    batcher: MicroBatcher
    # A copy's logits differ a little from the module's. A search must pass the boundary by this
    # share of the scale, or attacks that stop right on it would be undone by the judge.
    margin_offset: float = 0
    bfloat16: bool = False

    @property
    def scale(self) -> float:
        return self.checked.scale

    def logits(self, points: Tensor, gradient: bool = False) -> tuple[Tensor, Tensor]:
        """`(N,)`, and their gradients if those are asked for."""
        logits = points.new_empty(len(points), dtype=torch.float64)
        total = torch.zeros_like(points) if gradient else points[:0]
        # NumPy inside a module would refuse an input that wants a gradient.
        gradient = gradient and (
            self.forward is not self.checked.module or self.checked.differentiable
        )
        for attempt in self.batcher.attempts(points.shape):
            with attempt as part, torch.set_grad_enabled(gradient):
                x = points[part].detach().requires_grad_(gradient)
                with (
                    torch.autocast(x.device.type, torch.bfloat16)
                    if self.bfloat16
                    else nullcontext()
                ):
                    output = self.forward(x)
                logits[part] = output.detach()
                if gradient and output.requires_grad:
                    (slope,) = torch.autograd.grad(output.sum(), x, materialize_grads=True)
                    total[part] = slope.nan_to_num()
        return logits, total

    def scores(self, points: Tensor, seeds: list[int], fake: Tensor | None = None) -> Tensor:
        """`(N, draws)` for the judge. The other arguments are for a random module's draws."""
        return self.logits(points)[0][:, None]

    @staticmethod
    def _signed(logits: Tensor, fake: Tensor) -> Tensor:
        sizes = logits.abs().nan_to_num(0).clamp(_TINY, 1e38)
        return torch.where(is_right(logits, fake[:, None]), sizes, -sizes)

    def _margins(self, logits: Tensor, batch: Batch) -> Tensor:
        batch.count(logits.shape[1])
        if self.margin_offset:
            offset = self.margin_offset * self.scale
            logits = logits + batch.sign[:, None] * (logits != 0) * offset
        return self._signed(logits, batch.fake)

    def margin(self, points: Tensor, batch: Batch) -> Tensor:
        return self._margins(self.logits(points)[0][:, None], batch)[:, 0]

    def gradient(self, points: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        logits, total = self.logits(points, gradient=True)
        return self._margins(logits[:, None], batch)[:, 0], total.mul_(per_image(batch.sign))
