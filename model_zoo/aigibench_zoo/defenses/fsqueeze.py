"""Feature Squeezing (Xu et al. 2018): invert the answer when squeezing the image moves it.

The original only flags an image. `mode="classify"` answers for the squeezed image instead.
"""

from collections.abc import Iterable

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from aigibench_zoo.calibration import too_few
from aigibench_zoo.imaging import on_pixels
from aigibench_zoo.layers import inverted

VERSION = 1
FALSE_ALARMS = 0.05


def bit_depth(x: Tensor, bits: int = 5) -> Tensor:
    return (x * (2**bits - 1)).round() / (2**bits - 1)


def median(x: Tensor) -> Tensor:
    """SciPy's 2x2 filter: the upper middle of a pixel and its neighbours above and to the left."""
    padded = nn.functional.pad(x, (1, 0, 1, 0), mode="replicate")
    a, b, c, d = (
        padded[..., 1:, 1:],
        padded[..., 1:, :-1],
        padded[..., :-1, 1:],
        padded[..., :-1, :-1],
    )
    return a.maximum(b).minimum(c.maximum(d)).maximum(a.minimum(b).maximum(c.minimum(d)))


def non_local_means(x: Tensor) -> Tensor:
    """With the authors' CIFAR-10 settings up to 64 px, and their ImageNet settings above."""
    window, strength = (13, 2) if max(x.shape[2:]) <= 64 else (11, 4)

    def denoise(rgb: np.ndarray) -> np.ndarray:
        bgr = np.ascontiguousarray(rgb[..., ::-1])  # OpenCV's order; the authors pass RGB as it is
        return cv2.fastNlMeansDenoisingColored(bgr, None, strength, strength, 3, window)[..., ::-1]

    return on_pixels(denoise, x)


SQUEEZERS = {"bits": bit_depth, "median": median, "nlm": non_local_means}


class Inverting(nn.Module):
    returns = "logits"
    threshold: float

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    @torch.no_grad()
    def distance(self, x: Tensor, logit: Tensor) -> Tensor:
        """The largest L1 distance between the probabilities before and after a squeezer."""
        squeezed = torch.stack([self.detector(squeeze(x)) for squeeze in SQUEEZERS.values()])
        return 2 * (squeezed.double().sigmoid() - logit.double().sigmoid()).abs().amax(0)

    def forward(self, x: Tensor) -> Tensor:
        logit = self.detector(x)
        return inverted(logit, self.distance(x, logit) > self.threshold)

    @torch.no_grad()
    def calibrate(self, batches: Iterable[tuple[Tensor, Tensor]]) -> dict[str, object]:
        distances = torch.cat([self.distance(x, self.detector(x)) for x, _ in batches])
        self.threshold = distances.quantile(1 - FALSE_ALARMS).item()
        notes = too_few(FALSE_ALARMS, {"this one": len(distances)})
        return {"threshold": self.threshold, "notes": notes}


class Classifying(nn.Module):
    def __init__(self, detector: nn.Module, squeezer: str) -> None:
        super().__init__()
        self.detector, self.squeeze = detector, SQUEEZERS[squeezer]

    def forward(self, x: Tensor) -> Tensor:
        return self.detector(self.squeeze(x))


def build(detector: nn.Module, mode: str = "invert", squeezer: str | None = None) -> nn.Module:
    if mode == "invert" and squeezer is None:
        return Inverting(detector)
    if mode == "classify" and (squeezer or "median") in SQUEEZERS:
        return Classifying(detector, squeezer or "median")
    raise ValueError(
        f"give mode=invert, or mode=classify with a squeezer of {', '.join(SQUEEZERS)}"
    )
