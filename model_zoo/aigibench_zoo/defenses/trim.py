"""TRIM (arXiv 2505.22604): invert the answer when its entropy, or its shift on denoising, is odd.

`Trim.forward` is the paper's Algorithm 1. Entropy and KL divergence are in nats, and come from
logits in float64: in float32 a probability is exactly 1 long before the thresholds are reached.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2.functional import gaussian_blur

from aigibench_zoo.adversary import kl_divergence, log_probabilities
from aigibench_zoo.layers import inverted

VERSION = 1


class Thresholds(NamedTuple):
    entropy_min: float
    entropy_max: float
    kl_real: float  # when the detector says real
    kl_fake: float


# Appendix C.4. They fit the logit scale of the authors' checkpoints and no other.
# FreqNet's upper bound is printed as 1 x 5^-1, and is taken as printed.
PAPER = {
    "cnnspot": Thresholds(1e-15, 0.1, 1, 1),
    "univfd": Thresholds(1e-6, 0.6, 1, 1),
    "npr": Thresholds(1e-25, 0.1, 1e-10, 1e-6),
    "freqnet": Thresholds(1e-20, 0.2, 1e-6, 1e-2),
}
NAMED = {"paper": PAPER, "paper-genimage": PAPER | {"freqnet": Thresholds(1e-20, 0.2, 1e-4, 1)}}
# The share of correctly classified validation images that each calibrated threshold inverts.
FALSE_ALARMS = 0.005


def entropy(logit: Tensor) -> Tensor:
    log_p = log_probabilities(logit)
    return -(log_p.exp() * log_p).sum(0)


def flip(x: Tensor) -> Tensor:
    return x.flip(-1)


def blur_crop_flip(x: Tensor) -> Tensor:
    crop = RandomResizedCrop(x.shape[2:], scale=(0.5, 1))
    return flip(torch.stack([crop(image) for image in gaussian_blur(x, [3, 3], [0.8, 0.8])]))


DENOISERS = {"flip": flip, "crop": blur_crop_flip}
# Blur and resizing would destroy what these look for.
FLIP_ONLY = ("npr", "freqnet")


class Trim(nn.Module):
    returns = "logits"
    limits: Thresholds

    def __init__(self, detector: nn.Module, denoise: Callable[[Tensor], Tensor] | None) -> None:
        super().__init__()
        self.detector, self.denoise = detector, denoise
        self.random = denoise is blur_crop_flip

    def forward(self, x: Tensor) -> Tensor:
        logit = self.detector(x)

        h = entropy(logit)
        suspect = (h < self.limits.entropy_min) | (h > self.limits.entropy_max)

        if self.denoise and not suspect.all():
            with torch.no_grad():
                kl = kl_divergence(logit, self.detector(self.denoise(x)))
            suspect |= torch.where(logit > 0, kl > self.limits.kl_fake, kl > self.limits.kl_real)

        return inverted(logit, suspect)


class CalibratedTrim(Trim):
    @torch.no_grad()
    def calibrate(self, batches: Iterable[tuple[Tensor, Tensor]]) -> dict[str, float]:
        """Set each threshold at a quantile of the images that the detector gets right."""
        outputs = []
        for x, label in batches:
            logit = self.detector(x)
            outputs.append(
                (logit, self.detector(self.denoise(x)) if self.denoise else logit, label)
            )
        logit, denoised, label = (torch.cat(column) for column in zip(*outputs, strict=True))
        right = (logit > 0) == label.bool()
        if not right.any():
            raise ValueError("the detector is wrong on every validation image")
        h, kl = entropy(logit[right]), kl_divergence(logit, denoised)

        def upper(values: Tensor) -> float:
            return values.quantile(1 - FALSE_ALARMS).item() if len(values) else kl.max().item()

        kl_real, kl_fake = (upper(kl[right & (label == c)]) for c in (0, 1))
        self.limits = Thresholds(h.quantile(FALSE_ALARMS).item(), upper(h), kl_real, kl_fake)
        return self.limits._asdict()


def trim(detector: nn.Module, thresholds: str, denoise: Callable[[Tensor], Tensor] | None) -> Trim:
    if thresholds == "calibrated":
        return CalibratedTrim(detector, denoise)
    if thresholds not in NAMED:
        raise ValueError(f"thresholds must be calibrated, {' or '.join(NAMED)}, not {thresholds!r}")
    architecture = getattr(detector, "architecture", "")
    if architecture not in PAPER:
        raise ValueError(f"the paper gives thresholds only for {', '.join(PAPER)}")
    defense = Trim(detector, denoise)
    defense.limits = NAMED[thresholds][architecture]
    return defense


def build(detector: nn.Module, thresholds: str = "calibrated", denoiser: str = "") -> nn.Module:
    denoiser = denoiser or (
        "flip" if getattr(detector, "architecture", "") in FLIP_ONLY else "crop"
    )
    if denoiser not in DENOISERS:
        raise ValueError(f"denoiser must be {' or '.join(DENOISERS)}, not {denoiser!r}")
    return trim(detector, thresholds, DENOISERS[denoiser])
