"""What happens to an image when it is shared. Both start from and end in 8-bit values."""

import numpy as np
from PIL import Image, ImageFilter
from torch import Tensor

from aigibench_zoo.imaging import jpeg, on_pixels


def blur(x: Tensor, sigma: int) -> Tensor:
    gaussian = ImageFilter.GaussianBlur(sigma)
    return on_pixels(lambda pixels: np.asarray(Image.fromarray(pixels).filter(gaussian)), x)


def degrade(x: Tensor, kind: str, level: int) -> Tensor:
    return {"jpeg": jpeg, "blur": blur}[kind](x, level).contiguous()
