"""TRIM (arXiv 2505.22604): invert the answer when its entropy, or its shift on denoising, is odd.

`Trim.forward` is the paper's Algorithm 1. Entropy and KL divergence are in nats, and come from
logits in float64: in float32 a probability is exactly 1 long before the thresholds are reached.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid


class Thresholds(NamedTuple):
    entropy_min: float
    entropy_max: float
    kl_real: float  # when the detector says real
    kl_fake: float


# Appendix C.4. They fit the logit scale of the authors' checkpoints and no other.
PAPER = {"npr": Thresholds(1e-25, 1e-1, 1e-10, 1e-6)}
# The share of correctly classified validation images that each calibrated threshold inverts.
FALSE_ALARMS = 0.005


def log_probabilities(logit: Tensor) -> Tensor:
    return logsigmoid(torch.stack([-logit, logit]).double())


def entropy(logit: Tensor) -> Tensor:
    log_p = log_probabilities(logit)
    return -(log_p.exp() * log_p).sum(0)


def kl_divergence(before: Tensor, after: Tensor) -> Tensor:
    log_p, log_q = log_probabilities(before), log_probabilities(after)
    return (log_p.exp() * (log_p - log_q)).sum(0)


def denoise(x: Tensor) -> Tensor:
    return x.flip(-1)


class Trim(nn.Module):
    limits: Thresholds

    def __init__(self, detector: nn.Module, kl_step: bool) -> None:
        super().__init__()
        self.detector, self.kl_step = detector, kl_step

    def forward(self, x: Tensor) -> Tensor:
        logit = self.detector(x)
        says_fake = logit > 0

        h = entropy(logit)
        suspect = (h < self.limits.entropy_min) | (h > self.limits.entropy_max)

        if self.kl_step and not suspect.all():
            with torch.no_grad():
                kl = kl_divergence(logit, self.detector(denoise(x)))
            suspect |= torch.where(says_fake, kl > self.limits.kl_fake, kl > self.limits.kl_real)

        confidence = logit.abs() + torch.finfo(torch.float32).tiny  # so that 0 can be inverted
        return torch.where(says_fake ^ suspect, confidence, -confidence)


class CalibratedTrim(Trim):
    @torch.no_grad()
    def calibrate(self, batches: Iterable[tuple[Tensor, Tensor]]) -> dict[str, float]:
        """Set each threshold at a quantile of the images that the detector gets right."""
        outputs = [(self.detector(x), self.detector(denoise(x)), y) for x, y in batches]
        logit, denoised, label = (torch.cat(column) for column in zip(*outputs, strict=True))
        right = (logit > 0) == label.bool()
        if not right.any():
            raise ValueError("the detector is wrong on every validation image")
        h, kl = entropy(logit[right]), kl_divergence(logit, denoised)

        def upper(values: Tensor) -> float:
            return values.quantile(1 - FALSE_ALARMS).item() if len(values) else float("inf")

        kl_real, kl_fake = (upper(kl[right & (label == c)]) for c in (0, 1))
        self.limits = Thresholds(h.quantile(FALSE_ALARMS).item(), upper(h), kl_real, kl_fake)
        return self.limits._asdict()


def trim(detector: nn.Module, thresholds: str, kl_step: bool) -> Trim:
    if thresholds == "calibrated":
        return CalibratedTrim(detector, kl_step)
    if thresholds != "paper":
        raise ValueError(f"thresholds must be 'calibrated' or 'paper', not {thresholds!r}")
    architecture = getattr(detector, "architecture", "")
    if architecture not in PAPER:
        raise ValueError(f"the paper gives thresholds only for {', '.join(PAPER)}")
    defense = Trim(detector, kl_step)
    defense.limits = PAPER[architecture]
    return defense


def build(detector: nn.Module, thresholds: str = "calibrated") -> nn.Module:
    return trim(detector, thresholds, kl_step=True)
