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
from aigibench_zoo.calibration import too_few
from aigibench_zoo.layers import inverted

VERSION = 2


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
# Blur and resizing would destroy what NPR and FreqNet look for.
PAPER_DENOISERS = {"cnnspot": "crop", "univfd": "crop", "npr": "flip", "freqnet": "flip"}
# Other detectors get `crop`, unless it loses this share more of their right answers than `flip`.
TOLERATED_LOSS = 0.05


class Trim(nn.Module):
    returns = "logits"
    limits: Thresholds

    def __init__(self, detector: nn.Module, denoiser: str | None) -> None:
        super().__init__()
        self.detector, self.denoiser = detector, denoiser

    @property
    def denoise(self) -> Callable[[Tensor], Tensor] | None:
        return DENOISERS[self.denoiser] if self.denoiser else None

    @property
    def random(self) -> bool:
        return self.denoiser == "crop"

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
    def __init__(self, detector: nn.Module, denoisers: list[str]) -> None:
        super().__init__(detector, denoisers[0] if denoisers else None)
        self.choices = denoisers

    @torch.no_grad()
    def calibrate(self, batches: Iterable[tuple[Tensor, Tensor]]) -> dict[str, object]:
        """Set each threshold at a quantile of the images that the detector gets right."""
        outputs = [
            (y, self.detector(x), *(self.detector(DENOISERS[name](x)) for name in self.choices))
            for x, y in batches
        ]
        label, logit, *others = (torch.cat(column) for column in zip(*outputs, strict=True))
        denoised = dict(zip(self.choices, others, strict=True))
        right = (logit > 0) == label.bool()
        if not right.any():
            raise ValueError("the detector is wrong on every validation image")

        notes = []
        if len(self.choices) > 1:
            kept = {
                name: int(((z > 0) == (logit > 0))[right].sum()) for name, z in denoised.items()
            }
            destroys = kept["flip"] - kept["crop"] > TOLERATED_LOSS * int(right.sum())
            self.denoiser = "flip" if destroys else "crop"
            notes.append(
                f"TRIM chose the denoiser {self.denoiser}: of {int(right.sum())} right answers on "
                f"validation images, crop keeps {kept['crop']} and flip keeps {kept['flip']}."
            )
        elif self.denoiser:
            notes.append(f"TRIM uses the denoiser {self.denoiser}.")

        h = entropy(logit[right])
        kl = kl_divergence(logit, denoised[self.denoiser] if self.denoiser else logit)

        def upper(values: Tensor) -> float:
            return values.quantile(1 - FALSE_ALARMS).item() if len(values) else kl.max().item()

        real, fake = (kl[right & (label == c)] for c in (0, 1))
        self.limits = Thresholds(
            h.quantile(FALSE_ALARMS).item(), upper(h), upper(real), upper(fake)
        )
        counts = {"each entropy limit": len(h)}
        if self.denoiser:
            counts |= {"the KL limit for real": len(real), "the KL limit for fake": len(fake)}
        notes += too_few(FALSE_ALARMS, counts)
        return self.limits._asdict() | {"denoiser": self.denoiser, "notes": notes}


def trim(detector: nn.Module, thresholds: str, denoisers: list[str]) -> Trim:
    """Calibration chooses among `denoisers`. With none, only the entropy is tested."""
    if thresholds == "calibrated":
        return CalibratedTrim(detector, denoisers)
    if thresholds not in NAMED:
        raise ValueError(f"thresholds must be calibrated, {' or '.join(NAMED)}, not {thresholds!r}")
    architecture = getattr(detector, "architecture", "")
    if architecture not in PAPER:
        raise ValueError(f"the paper gives thresholds only for {', '.join(PAPER)}")
    defense = Trim(detector, denoisers[0] if denoisers else None)
    defense.limits = NAMED[thresholds][architecture]
    return defense


def build(detector: nn.Module, thresholds: str = "calibrated", denoiser: str = "") -> nn.Module:
    denoiser = denoiser or PAPER_DENOISERS.get(getattr(detector, "architecture", ""), "")
    if denoiser and denoiser not in DENOISERS:
        raise ValueError(f"denoiser must be {' or '.join(DENOISERS)}, not {denoiser!r}")
    return trim(detector, thresholds, [denoiser] if denoiser else list(DENOISERS))
