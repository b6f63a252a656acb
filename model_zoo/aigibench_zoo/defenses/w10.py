"""Training on the worst of 10 random rotations and translations (Engstrom et al. 2019)."""

import torch
from torch import Tensor, nn

from aigibench_zoo.adversary import cross_entropy, evaluating
from aigibench_zoo.imaging import rotate_and_shift

VERSION = 1

# Zou 2023's limits for training.
DEGREES, PIXELS, TRIES = 30, 5, 10


@torch.no_grad()
def worst(
    detector: nn.Module,
    x: Tensor,
    labels: Tensor,
    degrees: float = DEGREES,
    pixels: float = PIXELS,
    tries: int = TRIES,
) -> Tensor:
    draws = torch.rand(tries, len(x), 3, device=x.device) * 2 - 1
    with evaluating(detector):
        moved = (rotate_and_shift(x, degrees * d[:, 0], pixels * d[:, 1:]) for d in draws)
        margins = torch.stack([(2 * labels - 1) * detector(images) for images in moved])
    chosen = draws[margins.argmin(0), torch.arange(len(x), device=x.device)]
    return rotate_and_shift(x, degrees * chosen[:, 0], pixels * chosen[:, 1:])


def loss(detector: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(detector(worst(detector, x, labels)), labels).mean()
