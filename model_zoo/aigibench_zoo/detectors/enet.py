"""ENet (Quan et al. 2020): a branch of learned filters and one of fixed SRM filters.

The authors' unpadded network fits only sides of 221 to 236 px. At any other size every convolution
and pooling is padded and the first dense layer takes what results: 256 features at 32 px. Training
here has no "model-centric" phase of negative samples.
"""

import torch
from torch import Tensor, nn

from aigibench_zoo import srm

VERSION = 1
RECIPE = {"lr": 2e-4}


class ENet(nn.Module):
    high_pass: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.padded = padded = not 221 <= size <= 236

        def conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
            layer = nn.Conv2d(inputs, outputs, kernel, stride, padded * (kernel // 2), bias=False)
            return [layer, nn.BatchNorm2d(outputs)]

        def branch(inputs: int) -> list[nn.Module]:
            return [*conv(inputs, 64, 3), *conv(64, 64, 3), nn.ReLU(), *conv(64, 64, 3), nn.ReLU()]

        self.register_buffer("high_pass", srm.filters(), persistent=False)
        self.learned = nn.Sequential(conv(3, 30, 5)[0], *branch(30))
        self.fixed = nn.Sequential(*branch(90))
        self.blocks = nn.Sequential()
        for shape in ((128, 64, 7, 2), (64, 48, 5, 1), (48, 64, 3, 1)):
            self.blocks += nn.Sequential(*conv(*shape), nn.ReLU(), nn.MaxPool2d(3, 2, int(padded)))
        side = -(-size // 16) if padded else 10
        self.head = nn.Sequential(
            *(nn.Flatten(), nn.Linear(64 * side**2, 4096), nn.ReLU(), nn.Dropout()),
            *(nn.Linear(4096, 4096), nn.ReLU(), nn.Dropout(), nn.Linear(4096, 2)),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = 2 * x - 1
        residuals = srm.per_colour(x, self.high_pass, padding=2 * self.padded)
        features = self.blocks(torch.cat([self.learned(x), self.fixed(residuals)], 1))
        generated, natural = self.head(features).unbind(1)
        return generated - natural


def build(size: int = 233) -> nn.Module:
    return ENet(size)
