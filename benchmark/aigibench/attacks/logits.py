"""Present a margin to pyautoattack as a classifier whose true class is always 0."""

from typing import Any

import torch
from torch import Tensor


def logits(margin: Tensor, extra: tuple[float, ...] = ()) -> Tensor:
    others = margin.new_tensor([0, *extra]).expand(len(margin), -1)
    return torch.cat([margin[:, None], others], dim=1)


class Logits(torch.autograd.Function):
    """`logits` for a margin whose gradient is already known, so that no graph outlives a chunk."""

    @staticmethod
    def forward(
        ctx: Any, points: Tensor, margin: Tensor, gradient: Tensor, extra: tuple[float, ...]
    ) -> Tensor:
        ctx.gradient = gradient
        return logits(margin, extra)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        return upstream[:, 0].float().view(-1, 1, 1, 1) * ctx.gradient, None, None, None
