"""The small CNN of CIFAKE's authors (Bird & Lotfi 2024): two convolutions and one dense layer.

It was made for 32 px. Their paper gives no kernel size or padding; these are 3x3 and none.
"""

from torch import nn

VERSION = 1


def build(size: int = 32) -> nn.Module:
    side = ((size - 2) // 2 - 2) // 2
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * side**2, 64), nn.ReLU(), nn.Linear(64, 1)),
    )
