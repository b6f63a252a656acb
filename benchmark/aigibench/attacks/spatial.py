"""The worst of a few random rotations and translations (Engstrom et al. 2019)."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from aigibench.attacks.base import Settings
from aigibench.attacks.best import BestSoFar
from aigibench.wrappers.batch import Batch, Model


class Spatial(Settings):
    tries: PositiveInt
    degrees: NonNegativeFloat
    pixels: NonNegativeFloat


def moved(x: Tensor, degrees: Tensor, pixels: Tensor) -> Tensor:
    """Each image turned about its centre and shifted `(right, down)`. What comes in is black.

    The zoo trains with code of its own, which a submission could not then turn against the judge.
    """
    size = pixels.new_tensor([x.shape[3], x.shape[2]])
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    aspect = sin * x.shape[2] / x.shape[3], sin * x.shape[3] / x.shape[2]
    rotation = torch.stack([cos, -aspect[0], aspect[1], cos], 1).view(-1, 2, 2)
    inverse = torch.cat([rotation, -rotation @ (2 * pixels / size)[..., None]], 2)
    grid = nn.functional.affine_grid(inverse, list(x.shape), align_corners=False)
    return nn.functional.grid_sample(x, grid, align_corners=False).clamp(0, 1)


def worst_of(model: Model, batch: Batch, settings: Spatial) -> Tensor:
    """The first try that breaks each image, or else the one with the lowest margin."""
    best, draws = BestSoFar(model, batch), batch.uniform("spatial", (settings.tries, 3))
    for i in range(settings.tries):
        if len(best):
            angle, shift = settings.degrees * draws[:, i, 0], settings.pixels * draws[:, i, 1:]
            best.offer(moved(best.batch.x, angle, shift))
            (draws,) = best.narrow(draws)
    return best.result()
