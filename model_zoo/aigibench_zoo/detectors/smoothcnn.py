"""aigibench's own small CNN for adversarial training: six convolutions with smooth activations.

It is narrow where the image is large and has no pooling, so that many epochs of adversarial
training fit on a CPU. Smooth activations give that training better gradients (Xie et al. 2020).
"""

from torch import nn

from aigibench_zoo.layers import Normalize

VERSION = 1
RECIPE = {"lr": 4e-3, "weight_decay": 0.1, "optimizer": "muon"}
# Output channels, kernel and stride.
_LAYERS = (48, 4, 2), (32, 3, 1), (64, 3, 2), (64, 3, 1), (128, 3, 2), (128, 3, 2)


def build(size: int = 32) -> nn.Module:
    network, channels = nn.Sequential(Normalize((0.5,) * 3, (0.25,) * 3)), 3
    for width, kernel, stride in _LAYERS:
        convolution = nn.Conv2d(channels, width, kernel, stride, padding=1, bias=False)
        network += nn.Sequential(convolution, nn.BatchNorm2d(width), nn.SiLU())
        channels, size = width, (size + 2 - kernel) // stride + 1
    head = nn.Flatten(), nn.Linear(channels * size**2, 128), nn.SiLU(), nn.Linear(128, 1)
    return network + nn.Sequential(*head)
