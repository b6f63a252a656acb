"""Community Forensics (Park & Owens 2025): ViT-S/16 with one logit."""

from collections import OrderedDict

import timm
from torch import nn

from aigibench_zoo.layers import IMAGENET, Normalize

VERSION = 1
INPUT_SIZE = 224
START = {
    "repo": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "file": "model.safetensors",
    "revision": "7e2c55630205e1266030f18370f4c6ed1a514b52",
    "sha256": "79c03c635cdfd798a364a9d8c4e5c0b7255b975ea2c9616046d4f77ab01435aa",
    "prefix": "vit.",
}
RECIPE = {"lr": 1e-4}


def build(resolution: int = 224) -> nn.Module:
    vit = timm.create_model(f"vit_small_patch16_{resolution}", num_classes=1)
    return nn.Sequential(OrderedDict(normalize=Normalize(*IMAGENET), vit=vit))
