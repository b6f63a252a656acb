"""Training on one FGSM step from a random start (Wong et al. 2020)."""

from torch import Tensor, nn

from aigibench_zoo.adversary import EPS, cross_entropy, pgd

VERSION = 1


def loss(detector: nn.Module, x: Tensor, labels: Tensor, eps: float = EPS) -> Tensor:
    return cross_entropy(detector(pgd(detector, x, labels, eps, 1.25 * eps, 1)), labels).mean()
