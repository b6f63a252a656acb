"""The bare detector."""

from torch import nn


def build(detector: nn.Module) -> nn.Module:
    return detector
