"""Fast adversarial training on the worst of 10 rotations and translations (Zou 2023)."""

from torch import Tensor, nn

from aigibench_zoo.adversary import EPS
from aigibench_zoo.defenses import fast_at, w10

VERSION = 1


def loss(detector: nn.Module, x: Tensor, labels: Tensor, eps: float = EPS) -> Tensor:
    return fast_at.loss(detector, w10.worst(detector, x, labels), labels, eps)
