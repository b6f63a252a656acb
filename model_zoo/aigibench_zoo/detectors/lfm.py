"""LFM (BMVC 2025): the strongest local responses of a small network to 2x2 pixel differences."""

from typing import Any

import torch
from torch import Tensor, nn

from aigibench_zoo.layers import IMAGENET, Normalize, cell_residual, conv_norm

VERSION = 1
WIDTHS = 3, 64, 128, 256, 512
STRONGEST = 16


def _fixed(cell: list[list[float]]) -> nn.Module:
    holder = nn.Module()
    holder.register_buffer("weight", torch.eye(3).view(3, 3, 1, 1) * torch.tensor(cell))
    return holder


class Lfm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.normalize = Normalize(*IMAGENET)
        # The published file holds these two filters. `cell_residual` does their work faster.
        self.downsample_conv = _fixed([[1, 0], [0, 0]])
        self.upsample_conv = _fixed([[1, 1], [1, 1]])
        self.cnn: Any = nn.ModuleDict()
        for i in range(1, len(WIDTHS)):
            layer = nn.Conv2d(WIDTHS[i - 1], WIDTHS[i], 2), nn.BatchNorm2d(WIDTHS[i])
            self.cnn[f"layer{i}"] = nn.Sequential(*layer)
        self.covn1_1 = nn.Conv2d(WIDTHS[-1], 64, 1, bias=False)
        self.fc1 = nn.Linear(64 * STRONGEST, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = cell_residual(self.normalize(x)).abs().contiguous(memory_format=torch.channels_last)
        *pooled, last = self.cnn.values()
        for layer in pooled:  # pooling first leaves the ReLU a quarter of the values
            x = nn.functional.max_pool2d(conv_norm(x, *layer), 2).relu()
        x = self.covn1_1(conv_norm(x, *last).relu_()).flatten(2)
        # An image under 48 px has too few positions, and zeros stand in for the rest.
        strongest = x.topk(min(STRONGEST, x.shape[2])).values
        return self.fc1(
            nn.functional.pad(strongest, (0, STRONGEST - strongest.shape[2])).flatten(1)
        )


def build() -> nn.Module:
    return Lfm()
