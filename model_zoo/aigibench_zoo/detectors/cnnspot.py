"""CNNSpot (Wang et al. 2020): ResNet-50 with one logit."""

from torch import nn
from torchvision.models.resnet import Bottleneck

from aigibench_zoo.layers import NormalizedResNet

VERSION = 1
START = {
    "repo": "timm/resnet50.a1_in1k",
    "file": "model.safetensors",
    "revision": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "sha256": "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
}
RECIPE = {"lr": 1e-3}


def build() -> nn.Module:
    return NormalizedResNet(Bottleneck, [3, 4, 6, 3])
