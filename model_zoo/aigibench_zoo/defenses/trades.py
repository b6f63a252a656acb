"""TRADES (Zhang et al. 2019): train for accuracy, and for predictions that attacks cannot move."""

from torch import Tensor, nn

from aigibench_zoo.adversary import EPS, cross_entropy, evaluating, kl_divergence, most_divergent

VERSION = 2


def loss(
    detector: nn.Module,
    x: Tensor,
    labels: Tensor,
    eps: float = EPS,
    steps: int = 10,
    beta: float = 6,
) -> Tensor:
    with evaluating(detector):
        examples = most_divergent(detector, x, eps, steps)
    clean = detector(x)
    return (cross_entropy(clean, labels) + beta * kl_divergence(clean, detector(examples))).mean()
