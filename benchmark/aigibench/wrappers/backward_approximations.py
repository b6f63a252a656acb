"""Differentiable guesses at what a defense did to `x` before its network was given `seen`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from aigibench import randomness

_BITS = 40

Approximation = Callable[[Tensor, Tensor], Tensor]


def aligned(x: Tensor, seen: Tensor) -> Tensor:
    """Each image in the size, mirroring, quarter turn and colour order most like `seen`."""
    x = nn.functional.interpolate(x, seen.shape[2:], mode="bilinear")
    if (channels := seen.shape[1]) != 3:  # grey, or several views of the image
        x = (
            x.repeat(1, channels // 3, 1, 1)
            if channels % 3 == 0
            else x.mean(1, keepdim=True).expand(-1, channels, -1, -1)
        )
    turned = [x, x.mT] if x.shape[2] == x.shape[3] else [x]
    flips: tuple[list[int], ...] = ([], [3], [2], [2, 3], [1], [1, 3], [1, 2], [1, 2, 3])
    views = torch.stack([image.flip(axes) for image in turned for axes in flips])
    with torch.no_grad():
        centred = seen[: len(x)] - seen[: len(x)].mean((2, 3), keepdim=True)
        likeness = (views * centred).sum((2, 3, 4))
        likeness[0] *= 1.001  # a symmetric image stays as it is
        choice, each = likeness.abs().argmax(0), torch.arange(len(x), device=x.device)
        sign = torch.where(likeness[choice, each] < 0, -1, 1)
    return sign.view(-1, 1, 1, 1) * views[choice, each]


@dataclass(frozen=True)
class Traced:
    """Each value of `seen` as one value of `x`, which may lie anywhere in the image."""

    places: Tensor
    signs: Tensor  # 0 where none was found

    def __call__(self, x: Tensor, seen: Tensor) -> Tensor:
        if x.shape[1:].numel() <= self.last or seen[0].numel() != len(self.places):
            return aligned(x, seen)
        return (x.flatten(1)[:, self.places] * self.signs).view(len(x), *seen.shape[1:])

    @cached_property
    def last(self) -> int:
        return int(self.places.max())


def traced(inputs_for: Callable[[Tensor], Tensor], like: Tensor) -> Traced | None:
    """Find a fixed rearrangement, however it is coded.

    Over many images of two shades, each value takes a sequence of its own, by which it is known
    wherever it turns up.
    """
    bits = torch.randint(2, (_BITS, *like.shape[1:]), generator=randomness.generator("traced"))
    bits[0], bits[1] = 0, 1
    seen = inputs_for(0.25 + bits.to(like) / 2).flatten(1).cpu()
    signs = (seen[1] - seen[0]).sign()
    weights = 2 ** torch.arange(_BITS)[:, None]
    codes, order = (bits.flatten(1) * weights).sum(0).sort()
    heard = ((signs * (seen - seen[:2].mean(0)) > 0) * weights).sum(0)
    nearest = torch.searchsorted(codes, heard).clamp_max(len(codes) - 1)
    if (found := codes[nearest] == heard).float().mean() < 0.4:
        return None
    return Traced(order[nearest].to(like.device), (signs * found).to(like))


def local(x: Tensor, seen: Tensor) -> Tensor:
    """Each value of `seen` as a mix of the 3x3 values of `x` that are closest to it.

    This is exact for a median or other rank filter, and near enough for a blur.
    """
    padded = nn.functional.pad(x, (1, 1, 1, 1), mode="replicate")
    height, width = x.shape[2:]
    near = torch.stack(
        [padded[..., i : i + height, j : j + width] for i in range(3) for j in range(3)]
    )
    return ((-510 * (near - seen[: len(x)]).abs()).softmax(0).detach() * near).sum(0)


def identity(x: Tensor, seen: Tensor) -> Tensor:
    return x


def grey(x: Tensor, seen: Tensor) -> Tensor:
    """Only brightness passes. Codecs discard fine colour, where detectors are most sensitive."""
    return x.mean(1, keepdim=True).expand_as(x)


def coarse(x: Tensor, seen: Tensor) -> Tensor:
    """Only low frequencies pass, as through a blur or a smaller size."""
    for _ in range(2):
        x = nn.functional.avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False)
    return x


def blocks(x: Tensor, seen: Tensor) -> Tensor:
    """Brightness, with the gradient gathered into a few low frequencies of each 8x8 block.

    A block codec rounds away a change that is spread thinly over all of its coefficients.
    """
    k = torch.arange(8.0, device=x.device)
    dct = (
        torch.cos((2 * k + 1) * k[:, None] * torch.pi / 16) / torch.where(k > 0, 2, 8**0.5)[:, None]
    )
    height, width = x.shape[2:]

    def gather(gradient: Tensor) -> Tensor:
        padded = nn.functional.pad(gradient, (0, -width % 8, 0, -height % 8))
        tiles = padded.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
        spectrum = dct @ tiles @ dct.T / (1 + k + k[:, None])
        spectrum = spectrum / spectrum.abs().amax((-1, -2), keepdim=True).clamp_min(1e-30)
        tiles = dct.T @ spectrum**3 @ dct
        return tiles.transpose(3, 4).flatten(4).flatten(2, 3)[..., :height, :width]

    brightness = x.mean(1, keepdim=True)
    brightness.register_hook(gather)
    return brightness.expand_as(x)


# Tried when a defense changes the image.
LOSSY = grey, blocks, local, coarse
