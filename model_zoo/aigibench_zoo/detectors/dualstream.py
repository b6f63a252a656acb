"""Xi et al. 2023: a noise stream and a colour stream, joined by cross-attention.

It runs unchanged at 32 px, where each stream has 16 tokens. The authors' output projections of the
attention, which their code never calls, are left out.
"""

import torch
from torch import Tensor, nn

from aigibench_zoo import srm

VERSION = 1
RECIPE = {"lr": 5e-4}


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


def _plain(inputs: int, outputs: int, depth: int = 1) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in [inputs] + [outputs] * (depth - 1):
        layers += [_conv(width, outputs), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.MaxPool2d(3, 2, padding=1))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.plain = _plain(inputs, outputs)
        self.shortcut = nn.Sequential(_conv(inputs, outputs, 2), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return (self.plain(x) + self.shortcut(x)).relu()


class _CrossAttention(nn.Module):
    """On tokens shaped `(stream, N, token, 256)`."""

    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(256), nn.LayerNorm(256)
        self.query_key = nn.ModuleList(nn.Linear(256, 512) for _ in range(2))
        self.feed_forward = nn.ModuleList(
            nn.Sequential(
                *(nn.Linear(256, 1024), nn.GELU(), nn.Dropout(0.1)),
                *(nn.Linear(1024, 256), nn.Dropout(0.1)),
            )
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        def per_stream(layers: nn.ModuleList, x: Tensor) -> Tensor:
            return torch.stack([layer(tokens) for layer, tokens in zip(layers, x, strict=True)])

        value = self.norm1(x)
        parts = (*per_stream(self.query_key, value).chunk(2, -1), value)
        query, key, value = (part.unflatten(-1, (4, 64)).transpose(2, 3) for part in parts)
        # As in the authors' code, the softmax runs over the heads and not over the keys.
        weights = (query @ key.flip(0).mT / 8).softmax(2)
        x = x + (weights @ value.flip(0)).transpose(2, 3).flatten(3)
        return x + per_stream(self.feed_forward, self.norm2(x))


class DualStream(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.high_pass = nn.Parameter(srm.filters())
        self.noise = nn.Sequential(_plain(90, 128, 2), _Residual(128, 128), _Residual(128, 256))
        self.mix, self.blur, self.detail = nn.Conv2d(3, 3, 1), _conv(6, 6), _conv(6, 6)
        self.colour = nn.Sequential(_plain(12, 64, 2), _plain(64, 128), _plain(128, 256))
        self.attention = nn.Sequential(_CrossAttention(), _CrossAttention())
        self.noise_end = nn.Sequential(_Residual(256, 256), _Residual(256, 256))
        self.colour_end = nn.Sequential(_plain(256, 256), _plain(256, 256))
        self.head = nn.Linear(512, 2)

    def forward(self, x: Tensor) -> Tensor:
        noise = self.noise(srm.per_colour(x, self.high_pass, padding=2))
        content = torch.cat([self.mix(x), x], 1)
        content = content - self.blur(content)
        colour = self.colour(torch.cat([content, self.detail(content)], 1))
        tokens = self.attention(torch.stack([noise, colour]).flatten(3).mT)
        noise, colour = tokens.mT.unflatten(3, noise.shape[2:])
        features = torch.cat([self.noise_end(noise), self.colour_end(colour)], 1)
        generated, photograph = self.head(features.mean((2, 3))).unbind(1)
        return generated - photograph


def build() -> nn.Module:
    return DualStream()
