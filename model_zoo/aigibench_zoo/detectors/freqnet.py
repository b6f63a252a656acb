"""FreqNet (Tan et al. 2024): a shallow ResNet with filters and layers in Fourier space."""

import torch
from torch import Tensor, fft, nn

from aigibench_zoo.layers import IMAGENET, Normalize, resnet_stage

VERSION = 1
RECIPE = {"lr": 1e-3}
# Input channels, output channels and stride of the four frequency blocks.
_BLOCKS = {1: (3, 64, 1), 2: (64, 64, 2), 3: (256, 256, 1), 4: (256, 256, 2)}


def high_pass(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Remove the frequencies that lie in the lowest half on every one of `axes`."""
    low = torch.ones([1] * x.ndim, dtype=torch.bool, device=x.device)
    for axis in axes:
        n = x.shape[axis]
        k = torch.arange(n, device=x.device).view([-1 if i == axis else 1 for i in range(x.ndim)])
        low = low & ((k < n // 4) | (k >= n - n // 4))
    spectrum = fft.fftn(x.float(), dim=axes, norm="ortho")
    return fft.ifftn(spectrum * ~low, dim=axes, norm="ortho").real.relu()


class FreqNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.normalize = Normalize(*IMAGENET)
        for i, (inputs, outputs, _) in _BLOCKS.items():
            start = nn.Conv2d(inputs, outputs, 1)
            self.register_parameter(f"weight{i}", nn.Parameter(start.weight.detach()))
            self.register_parameter(f"bias{i}", nn.Parameter(torch.zeros(outputs)))
            for part in ("real", "imag"):
                self.add_module(f"{part}conv{i}", nn.Conv2d(outputs, outputs, 1, bias=False))
        self.layer1 = resnet_stage(64, 64, blocks=3, stride=1)
        self.layer2 = resnet_stage(256, 128, blocks=4, stride=2)
        self.fc1 = nn.Linear(512, 1)

    def block(self, x: Tensor, i: int) -> Tensor:
        weight, bias = getattr(self, f"weight{i}"), getattr(self, f"bias{i}")
        x = nn.functional.conv2d(high_pass(x, (2, 3)), weight, bias, _BLOCKS[i][2]).relu()
        if i <= 2:
            x = high_pass(x, (1,))
        spectrum = fft.fft2(x.float(), norm="ortho")
        real = getattr(self, f"realconv{i}")(spectrum.real)
        imaginary = getattr(self, f"imagconv{i}")(spectrum.imag)
        return fft.ifft2(torch.complex(real.float(), imaginary.float()), norm="ortho").real.relu()

    def forward(self, x: Tensor) -> Tensor:
        x = self.block(self.block(self.normalize(x), 1), 2)
        x = self.layer1(nn.functional.max_pool2d(x, 3, stride=2, padding=1))
        x = self.layer2(self.block(self.block(x, 3), 4))
        return self.fc1(x.mean((2, 3)))


def build() -> nn.Module:
    return FreqNet()
