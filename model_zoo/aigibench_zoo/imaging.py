"""Image operations that several defenses share."""

import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn


def on_pixels(change: Callable[[np.ndarray], np.ndarray], x: Tensor) -> Tensor:
    """Apply a function of one 8-bit `(H,W,3)` image to a batch. No gradient passes."""
    images = (x.detach() * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
    changed = torch.from_numpy(np.stack([change(image) for image in images]))
    return changed.to(x.device).permute(0, 3, 1, 2) / 255


def jpeg(x: Tensor, quality: int) -> Tensor:
    def compress(pixels: np.ndarray) -> np.ndarray:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
        return np.asarray(Image.open(file))

    return on_pixels(compress, x)


def rotate_and_shift(x: Tensor, degrees: Tensor, pixels: Tensor) -> Tensor:
    """Each image by its own angle and `(right, down)` shift, with black where nothing is left."""
    height, width = x.shape[2:]
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    with torch.autocast(x.device.type, enabled=False):
        turn = torch.stack([cos, -sin * height / width, sin * width / height, cos], 1).view(
            -1, 2, 2
        )
        shift = -turn @ torch.stack([2 * pixels[:, :1] / width, 2 * pixels[:, 1:] / height], 1)
        grid = nn.functional.affine_grid(torch.cat([turn, shift], 2), list(x.shape), False)
        return nn.functional.grid_sample(x, grid, align_corners=False)
