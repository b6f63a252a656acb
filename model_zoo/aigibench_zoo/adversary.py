"""Hard examples for training-time defenses. The judge's attacks share no code with these."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

EPS = 8 / 255


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """One value per image."""
    return binary_cross_entropy_with_logits(logits, labels.to(logits), reduction="none")


def clean_loss(detector: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(detector(x), labels).mean()


def log_probabilities(logits: Tensor) -> Tensor:
    """Of real and of fake, in float64: in float32 a probability is 1 from a logit of 17."""
    return logsigmoid(torch.stack([-logits, logits]).double())


def kl_divergence(p_logits: Tensor, q_logits: Tensor) -> Tensor:
    log_p, log_q = log_probabilities(p_logits), log_probabilities(q_logits)
    return (log_p.exp() * (log_p - log_q)).sum(0)


@contextmanager
def evaluating(detector: nn.Module) -> Iterator[None]:
    """Searching for examples must not move BatchNorm's statistics."""
    training = detector.training
    try:
        detector.eval()
        yield
    finally:
        detector.train(training)


def ascend(
    gain: Callable[[Tensor], Tensor], x: Tensor, start: Tensor, eps: float, step: float, steps: int
) -> Tensor:
    """Signed gradient steps that raise `gain`, within `eps` of `x`."""
    points = start.detach().clamp(0, 1)
    low, high = (x.detach() - eps).clamp_(0, 1), (x.detach() + eps).clamp_(0, 1)
    for _ in range(steps):
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(gain(points.requires_grad_()).sum(), points)
        points = points.detach().add(gradient.sign(), alpha=step).clamp_(low, high)
    return points


def pgd(
    detector: nn.Module,
    x: Tensor,
    labels: Tensor,
    eps: float,
    step: float,
    steps: int,
    random_start: bool = True,
) -> Tensor:
    """Raises the cross-entropy, by way of the margin, whose gradient never vanishes."""
    start = x + torch.empty_like(x).uniform_(-eps, eps) if random_start else x
    with evaluating(detector):
        return ascend(lambda z: (1 - 2 * labels) * detector(z), x, start, eps, step, steps)


def most_divergent(logits: Callable[[Tensor], Tensor], x: Tensor, eps: float, steps: int) -> Tensor:
    """TRADES's example: the point whose prediction is furthest from that of `x`.

    With two classes, the KL divergence rises as the logit moves on in the direction that it has
    taken. In bfloat16 the start's faint noise may not move it at all, and then a coin decides.
    """
    with torch.no_grad():
        clean = logits(x)
    start = x + 0.001 * torch.randn_like(x)
    coin = 2 * torch.randint_like(clean, 2) - 1

    def divergence(points: Tensor) -> Tensor:
        moved = logits(points) - clean
        return moved * torch.where(moved == 0, coin, moved.sign())

    return ascend(divergence, x, start, eps, eps / 4, steps)
