"""The 30 high-pass filters of the Spatial Rich Model (Fridrich & Kodovsky 2012)."""

import torch
from torch import Tensor, nn

_COMPASS = {
    "NW": (-1, -1), "N": (-1, 0), "NE": (-1, 1), "W": (0, -1),
    "E": (0, 1), "SW": (1, -1), "S": (1, 0), "SE": (1, 1),
}  # fmt: skip


def _lines(directions: str, taps: dict[int, int], divisor: int) -> list[Tensor]:
    """For each direction, a filter with `taps[n]` at n steps from the centre."""
    kernels = []
    for down, right in (_COMPASS[name] for name in directions.split()):
        kernels.append(torch.zeros(5, 5))
        for steps, value in taps.items():
            kernels[-1][2 + steps * down, 2 + steps * right] = value / divisor
    return kernels


def filters() -> Tensor:
    """`(30,1,5,5)`, in the order of Xi et al."""
    small = nn.functional.pad(torch.tensor([[-1, 2, -1], [2, -4, 2], [-1, 2, -1]]) / 4, [1] * 4)
    half = torch.tensor([[-1, 2, -2, 2, -1], [2, -6, 8, -6, 2], [-2, 8, -12, 8, -2]]) / 12
    large = torch.cat([half, half[:2].flip(0)])
    upper = (torch.arange(5) <= 2)[:, None]
    edges = [(square * upper).rot90(-turns) for square in (small, large) for turns in range(4)]
    kernels = _lines("NW N NE W E SW S SE", {0: -1, 1: 1}, 1)
    kernels += _lines("NW N NE W", {-1: 1, 0: -2, 1: 1}, 2)
    kernels += _lines("NW N NE E SE S SW W", {-1: 1, 0: -3, 1: 3, 2: -1}, 3)
    return torch.stack([*kernels, *edges, small, large])[:, None]


def per_colour(x: Tensor, kernels: Tensor, padding: int) -> Tensor:
    """Each filter on each colour: 90 channels."""
    return nn.functional.conv2d(x, kernels.repeat(3, 1, 1, 1), padding=padding, groups=3)
