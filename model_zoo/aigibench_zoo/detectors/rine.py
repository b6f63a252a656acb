"""RINE (Koutlis & Papadopoulos 2024): a mix of frozen CLIP's class tokens from every block."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from aigibench_zoo import clip
from aigibench_zoo.layers import CLIP, Normalize

VERSION = 1
INPUT_SIZE = 224
BACKBONE = clip.WEIGHTS
RECIPE = {"lr": 1e-3}


def _dense(widths: list[int]) -> list[nn.Module]:
    return [m for a, b in pairwise(widths) for m in (nn.Linear(a, b), nn.ReLU(), nn.Dropout())]


class Rine(nn.Module):
    def __init__(self, backbone: dict[str, Tensor], layers: int, width: int) -> None:
        super().__init__()
        self.normalize = Normalize(*CLIP)
        self.backbone = clip.tower(backbone)
        self.alpha = nn.Parameter(torch.randn(1, len(self.backbone.blocks), width))
        self.proj1 = nn.Sequential(
            nn.Dropout(), *_dense([self.backbone.embed_dim] + [width] * layers)
        )
        self.proj2 = nn.Sequential(nn.Dropout(), *_dense([width] * (layers + 1)))
        self.head = nn.Sequential(*_dense([width] * 3), nn.Linear(width, 1))

    def forward(self, x: Tensor) -> Tensor:
        # The authors run the tower without gradients, which would hide it from attacks.
        tower: Any = self.backbone
        x = tower.norm_pre(tower._pos_embed(tower.patch_embed(self.normalize(x))))
        tokens = []
        for block in tower.blocks:
            x = x + block.attn(block.norm1(x))
            normalised = block.norm2(x)
            tokens.append(normalised[:, 0].clone())
            x = x + block.mlp(normalised)
        mixed = (self.alpha.softmax(1) * self.proj1(torch.stack(tokens, 1))).sum(1)
        return self.head(self.proj2(mixed))


def build(backbone: dict[str, Tensor], layers: int = 2, width: int = 1024) -> nn.Module:
    return Rine(backbone, layers, width)
