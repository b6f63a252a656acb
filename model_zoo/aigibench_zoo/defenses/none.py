"""The bare detector."""

from torch import nn

VERSION = 1


def build(detector: nn.Module) -> nn.Module:
    return detector
