"""FerretNet-S (NeurIPS 2025): a light network on each pixel's distance from its local median."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from aigibench_zoo.layers import CLIP, Normalize, conv_norm

VERSION = 1
_NEIGHBOURS = [(row, column) for row in range(3) for column in range(3) if (row, column) != (1, 1)]


def _sorted(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = a.minimum(b), a.maximum(b)
    return low.minimum(c), high.minimum(c).maximum(low), high.maximum(c)


def _middle(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return a.maximum(b).minimum(c).maximum(a.minimum(b))


def _medians(padded: Tensor) -> Tensor:
    """Once a window's columns are sorted, its median is the middle one of their largest minimum,
    their middle median and their smallest maximum. Neighbouring windows share their outer columns.
    """
    above, level, below = padded[:, :, :-2], padded[:, :, 1:-1], padded[:, :, 2:]
    outer = _sorted(above, below, level)
    centre = _sorted(above[..., 1:-1], below[..., 1:-1], padded.new_zeros(()))
    lows, mids, highs = ((o[..., :-2], c, o[..., 2:]) for o, c in zip(outer, centre, strict=True))
    return _middle(reduce(torch.maximum, lows), _middle(*mids), reduce(torch.minimum, highs))


def masked_median(x: Tensor) -> Tensor:
    """Of each 3x3 neighbourhood, with zeros for its centre and beyond the border."""
    padded = nn.functional.pad(x.contiguous(), (1, 1, 1, 1))
    values, (height, width) = padded.detach(), x.shape[2:]
    median = _medians(values)
    if not padded.requires_grad:
        return median
    # Fetching each median from its place is several times faster to differentiate.
    found = torch.zeros_like(median, dtype=torch.uint8)
    for number, (row, column) in enumerate(_NEIGHBOURS, 1):
        here = values[:, :, row : row + height, column : column + width] == median
        found = found.maximum(here.to(torch.uint8) * number)
    rows, columns = (torch.arange(side, device=x.device) for side in (height, width))
    steps = rows.new_tensor([0, *(row * (width + 2) + column for row, column in _NEIGHBOURS)])
    # If no neighbour is the median, the centre's zero is, and place 0 holds a zero too.
    places = (steps.take(found.long()) + (rows[:, None] * (width + 2) + columns)) * (found > 0)
    return padded.flatten(2).gather(2, places.flatten(2)).view_as(median)


def _depthwise(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, groups=inputs, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        dilated = {
            "conv1": _depthwise(inputs, outputs, stride),
            "conv2": _depthwise(inputs, outputs, stride, dilation=2),
            "conv3": nn.Conv2d(outputs, outputs, 1, bias=False),
        }
        separable = {
            "depth_wise": _depthwise(outputs, outputs),
            "point_wise": nn.Conv2d(outputs, outputs, 1, bias=False),
        }
        self.layers: Any = nn.ModuleDict(
            {
                "0": nn.ModuleDict(dilated),
                "1": nn.BatchNorm2d(outputs),
                "3": nn.ModuleDict(separable),
                "4": nn.BatchNorm2d(outputs),
            }
        )
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend([nn.Conv2d(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        dilated, first_norm, separable, second_norm = self.layers.values()
        # The two dilations add up to one 5x5 filter.
        both = nn.functional.pad(dilated.conv1.weight, (1, 1, 1, 1))
        both[:, :, ::2, ::2] += dilated.conv2.weight
        # A convolution with one filter for each channel is much faster than one with two.
        each, stride = len(both) // x.shape[1], dilated.conv1.stride
        parts = [
            nn.functional.conv2d(x, both[i::each], None, stride, 2, groups=x.shape[1])
            for i in range(each)
        ]
        mix = torch.cat([dilated.conv3.weight[:, i::each] for i in range(each)], 1)
        y = torch.cat(parts, 1) if each > 1 else parts[0]
        y = conv_norm(y, dilated.conv3, first_norm, mix).relu_()
        y = conv_norm(separable.depth_wise(y), separable.point_wise, second_norm)
        return y.add_(conv_norm(x, *self.shortcut) if self.shortcut else x).relu_()


def _stem(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
    )


class FerretNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.normalize = Normalize(*CLIP)
        self.cbr1, self.cbr2 = _stem(3, 16, stride=1), _stem(16, 32, stride=2)
        stages = (nn.Sequential(Block(w // 2, w, 2), Block(w, w, 1)) for w in (64, 128))
        self.feature = nn.Sequential(*stages, nn.Conv2d(128, 128, 1, bias=False))
        self.logit = nn.Sequential(nn.Flatten(), nn.Linear(128, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.normalize(x)
        x = (x - masked_median(x)).contiguous(memory_format=torch.channels_last)
        x = conv_norm(conv_norm(x, *self.cbr1).relu_(), *self.cbr2).relu_()
        first, second, mix = self.feature
        # The last convolution is linear, so it can follow the mean.
        return self.logit(mix(second(first(x)).mean((2, 3), keepdim=True)))


def build() -> nn.Module:
    return FerretNet()
