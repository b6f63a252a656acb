"""SAFE (Li et al. 2025): a shallow ResNet on the diagonal band of a wavelet transform."""

import torch
from torch import Tensor, nn

from aigibench_zoo.layers import ShallowResNet

VERSION = 1


def diagonal_band(x: Tensor) -> Tensor:
    """Of a one-level bior1.3 transform with symmetric borders."""
    for axis in (2, 3):
        n = x.shape[axis]
        places = torch.arange(-2, n + 2 + n % 2, device=x.device) % (2 * n)
        mirrored = torch.minimum(places, 2 * n - 1 - places)
        x = x.index_select(axis, mirrored[0::2]) - x.index_select(axis, mirrored[1::2])
    return x / 2


class Safe(ShallowResNet):
    def forward(self, x: Tensor) -> Tensor:
        band = nn.functional.interpolate(diagonal_band(x), x.shape[2:], mode="bilinear")
        real, fake = super().forward(band).unbind(1)
        return fake - real


def build() -> nn.Module:
    return Safe(outputs=2)
