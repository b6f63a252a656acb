"""The worst of a few random rotations and translations (Engstrom et al. 2019)."""

import torch
from torch import Tensor

from aigibench.attacks.target import Best, Target
from aigibench_zoo.imaging import rotate_and_shift


def worst_of(target: Target, *, tries: int, degrees: float, pixels: float) -> Tensor:
    """The first try that breaks each image, or else the one with the lowest margin."""
    best = Best(target)
    for draws in target.uniform("spatial", (tries, 3)).unbind(1):
        if len(rows := best.open):
            angle, shift = degrees * draws[rows, 0], pixels * draws[rows, 1:]
            best.offer(rows, torch.clamp(rotate_and_shift(target.x[rows], angle, shift), 0, 1))
    return best.points
