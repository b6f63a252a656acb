"""ResNet-18 (He et al. 2016) with one logit, as Zou 2023 trains it on CIFAKE.

It keeps the ImageNet stem at every size, so its last feature map is 1x1 at 32 px.
"""

from torch import nn
from torchvision.models.resnet import BasicBlock

from aigibench_zoo.layers import NormalizedResNet

VERSION = 1


def build() -> nn.Module:
    return NormalizedResNet(BasicBlock, [2, 2, 2, 2])
