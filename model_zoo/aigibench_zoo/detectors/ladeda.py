"""Tiny-LaDeDa (Cavia et al. 2024): four convolutions that score small patches, and their mean."""

import torch
from torch import Tensor, nn

from aigibench_zoo.layers import IMAGENET, Normalize, cell_residual, conv_norm

VERSION = 1
WIDTH = 8
DIAGONAL = (-2.0, -1.0, 0.0), (-1.0, 0.0, 1.0), (0.0, 1.0, 2.0)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(WIDTH, WIDTH, 1, bias=False), nn.BatchNorm2d(WIDTH)
        self.conv2, self.bn2 = nn.Conv2d(WIDTH, WIDTH, 3, 2, bias=False), nn.BatchNorm2d(WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return conv_norm(conv_norm(x, self.conv1, self.bn1).relu_(), self.conv2, self.bn2).relu_()


class TinyLadeda(nn.Module):
    filter: Tensor

    def __init__(self, diagonal: bool) -> None:
        super().__init__()
        self.normalize, self.diagonal = Normalize(*IMAGENET), diagonal
        self.register_buffer("filter", torch.tensor(DIAGONAL).repeat(3, 1, 1, 1), persistent=False)
        self.conv1 = nn.Conv2d(3, WIDTH, 1, bias=False)
        self.conv2, self.bn1 = nn.Conv2d(WIDTH, WIDTH, 3, bias=False), nn.BatchNorm2d(WIDTH)
        self.layer1 = nn.Sequential(Block())
        self.fc = nn.Linear(WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.normalize(x)
        if self.diagonal:
            x = nn.functional.conv2d(x, self.filter, padding=1, groups=3)
        else:
            x = cell_residual(x)
        x = x.contiguous(memory_format=torch.channels_last)
        # Nothing lies between the first two convolutions, so they are one.
        both = (self.conv2.weight[:, :, None] * self.conv1.weight).sum(1)
        x = conv_norm(x, self.conv2, self.bn1, both).relu_()
        return self.fc(self.layer1(x).mean((2, 3)))


def build(diagonal: int = 0) -> nn.Module:
    """With `diagonal=1`, the network sees a diagonal gradient, and not 2x2 pixel differences."""
    return TinyLadeda(bool(diagonal))
