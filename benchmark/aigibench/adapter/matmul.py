"""Linear layers that run as 1x1 convolutions, which is the same float32 arithmetic.

torch gives matrix products to MKL and convolutions to oneDNN. On an AMD processor, oneDNN runs at
twice the rate.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def is_worthwhile(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def as_convolution(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    pixels = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    # Dilation does nothing to a 1x1 kernel. Without it, a single thread would go back to MKL.
    output = torch.conv2d(pixels, weight[..., None, None], bias, dilation=2)
    return output.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class LinearAsConvolution(TorchFunctionMode):
    """For layers that are given many tokens per image, as a transformer's are."""

    used = False

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear and not kwargs and args[0].ndim > 2:
            self.used = True
            return as_convolution(*args)
        return function(*args, **kwargs or {})
