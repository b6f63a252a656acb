"""TRIM's first step alone: invert the answer when its entropy is unusual."""

from torch import nn

from aigibench_zoo.defenses.trim import trim

VERSION = 1


def build(detector: nn.Module, thresholds: str = "calibrated") -> nn.Module:
    return trim(detector, thresholds, denoisers=[])
