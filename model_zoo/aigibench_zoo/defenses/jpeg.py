"""A baseline: compress the image as JPEG before the detector sees it."""

from torch import Tensor, nn

from aigibench_zoo.imaging import jpeg

VERSION = 1


class Jpeg(nn.Module):
    def __init__(self, detector: nn.Module, quality: int) -> None:
        super().__init__()
        self.detector, self.quality = detector, quality

    def forward(self, x: Tensor) -> Tensor:
        return self.detector(jpeg(x, self.quality))


def build(detector: nn.Module, quality: int = 75) -> nn.Module:
    if not 1 <= quality <= 100:
        raise ValueError("quality must be from 1 to 100")
    return Jpeg(detector, quality)
