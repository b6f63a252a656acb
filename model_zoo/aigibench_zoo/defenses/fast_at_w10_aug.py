"""`fast-at-w10` with a fifth of the training images blurred or compressed first (Zou 2023)."""

import math
import random

import torch
from torch import Tensor, nn
from torchvision.transforms.v2.functional import gaussian_blur

from aigibench_zoo.adversary import EPS
from aigibench_zoo.defenses import fast_at_w10
from aigibench_zoo.imaging import jpeg

VERSION = 1


def augment(x: Tensor) -> Tensor:
    """Blur of sigma 0-3, or JPEG of quality 30-100 as in Wang et al. 2020, whom Zou follows."""
    images = list(x.cpu().split(1))
    for i, image in enumerate(images):
        if (draw := random.random()) < 0.1:
            sigma = random.uniform(1e-3, 3)
            side = 2 * min(math.ceil(3 * sigma), min(x.shape[2:]) - 1) + 1
            with torch.autocast("cpu", enabled=False):
                images[i] = gaussian_blur(image, [side, side], [sigma, sigma])
        elif draw < 0.2:
            images[i] = jpeg(image, random.randint(30, 100))
    return torch.cat(images).to(x.device)


def loss(detector: nn.Module, x: Tensor, labels: Tensor, eps: float = EPS) -> Tensor:
    return fast_at_w10.loss(detector, augment(x), labels, eps)
