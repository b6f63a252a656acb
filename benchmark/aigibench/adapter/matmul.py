"""Linear layers that run as 1x1 convolutions, which is the same float32 arithmetic.

torch gives matrix products to MKL and convolutions to oneDNN. On an AMD processor, oneDNN runs at
twice the rate.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class _AsConvolution(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if x.ndim < 3 or not x.is_cpu:
            return super().forward(x)
        pixels = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        # Dilation does nothing to a 1x1 kernel. Without it, a single thread would go back to MKL.
        output = torch.conv2d(pixels, self.weight[..., None, None], self.bias, dilation=2)
        return output.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def convert(module: nn.Module) -> list[nn.Linear]:
    """Returns the layers that it changed."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return []
    layers = [layer for layer in module.modules() if type(layer) is nn.Linear]
    for layer in layers:
        layer.__class__ = _AsConvolution
    return layers


@contextmanager
def converted(module: nn.Module) -> Iterator[None]:
    layers = convert(module)
    try:
        yield
    finally:
        for layer in layers:
            layer.__class__ = nn.Linear
