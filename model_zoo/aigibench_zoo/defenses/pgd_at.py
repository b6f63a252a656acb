"""Training on PGD examples (Madry et al. 2018)."""

from torch import Tensor, nn

from aigibench_zoo.adversary import EPS, cross_entropy, pgd

VERSION = 1


def loss(
    detector: nn.Module,
    x: Tensor,
    labels: Tensor,
    eps: float = EPS,
    steps: int = 10,
    step: float = 0.25,
) -> Tensor:
    """`step` is a share of `eps`."""
    return cross_entropy(detector(pgd(detector, x, labels, eps, step * eps, steps)), labels).mean()
