"""Randomized adversarial training (Jin et al. 2023), adapted to two classes.

The authors' code turns gradient statistics into soft labels that leave 2/K on the true class, and
divides 0 by 0 when K is 2. There 2/K makes the labels one-hot, and their loss becomes the one
below. As in their code, the examples are TRADES's, found on a copy with noisy convolution weights.
"""

import torch
from torch import Tensor, nn

from aigibench_zoo.adversary import EPS, cross_entropy, evaluating, kl_divergence, most_divergent

VERSION = 2
WEIGHT_NOISE = 1e-4


def loss(
    detector: nn.Module,
    x: Tensor,
    labels: Tensor,
    eps: float = EPS,
    steps: int = 10,
    alpha: float = 0.2,
    beta: float = 6,
) -> Tensor:
    noisy = {
        name: weight.detach() + WEIGHT_NOISE * torch.randn_like(weight)
        for name, weight in detector.named_parameters()
        if weight.ndim == 4 and weight.requires_grad
    }
    with evaluating(detector):
        examples = most_divergent(
            lambda z: torch.func.functional_call(detector, noisy, z), x, eps, steps
        )
    clean, attacked = detector(x), detector(examples)
    return (
        (1 - alpha / 4) * cross_entropy(clean, labels)
        + 0.75 * alpha * cross_entropy(attacked, labels)
        + beta * kl_divergence(clean, attacked)
    ).mean()
