"""TPAP (Tang & Zhang 2024): train on FGSM examples, and take one FGSM step on every test image."""

import torch
from torch import Tensor, nn

from aigibench_zoo.adversary import EPS, cross_entropy, pgd

VERSION = 1


def loss(detector: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
    """There is no random start: the detector is meant to overfit to this one attack."""
    examples = pgd(detector, x, labels, EPS, EPS, steps=1, random_start=False)
    return cross_entropy(detector(examples), labels).mean()


class Purifier(nn.Module):
    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, x: Tensor) -> Tensor:
        with torch.enable_grad():
            probe = x.detach().requires_grad_()
            logit = self.detector(probe)
            (gradient,) = torch.autograd.grad(logit.sum(), probe)
        # The step raises the loss of the predicted label.
        away = torch.where(logit > 0, -1, 1).view(-1, 1, 1, 1) * gradient.sign()
        return self.detector((x + EPS * away).clamp(0, 1))


def build(detector: nn.Module) -> nn.Module:
    return Purifier(detector)
