"""Building blocks that several detectors share."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


class Normalize(nn.Module):
    """Standardise each colour. It adds no keys to a checkpoint."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class NormalizedResNet(ResNet):
    """torchvision's ResNet with one logit, behind ImageNet normalisation."""

    def __init__(self, block: type[BasicBlock | Bottleneck], layers: list[int]) -> None:
        super().__init__(block, layers, num_classes=1)
        self.normalize = Normalize(*IMAGENET)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.normalize(x))


def resnet_stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    """A stage of ResNet-50, with torchvision's key names."""
    outputs = width * Bottleneck.expansion
    shortcut = nn.Sequential(
        nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
    )
    rest = (Bottleneck(outputs, width) for _ in range(blocks - 1))
    return nn.Sequential(Bottleneck(inputs, width, stride, shortcut), *rest)


class ShallowResNet(nn.Module):
    """A 3x3 stem, the first two stages of ResNet-50 and a linear head."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 3, stride=2, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = resnet_stage(64, 64, blocks=3, stride=1)
        self.layer2 = resnet_stage(256, 128, blocks=4, stride=2)
        self.fc1 = nn.Linear(512, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, stride=2, padding=1)
        return self.fc1(self.layer2(self.layer1(x)).mean((2, 3)))


def cell_residual(x: Tensor) -> Tensor:
    """Each value less the top left one of its 2x2 cell. An odd last row or column is dropped."""
    x = x[:, :, : x.shape[2] // 2 * 2, : x.shape[3] // 2 * 2]
    return x - nn.functional.interpolate(x[:, :, ::2, ::2], scale_factor=2)


def conv_norm(x: Tensor, conv: Any, norm: Any, weight: Tensor | None = None) -> Tensor:
    """`norm(conv(x))`, in one pass unless it is training. `weight` replaces the convolution's."""
    weight, geometry = conv.weight if weight is None else weight, (conv.stride, conv.padding)
    if norm.training:
        return norm(nn.functional.conv2d(x, weight, conv.bias, *geometry))
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    centre = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    weight, bias = weight * scale.view(-1, 1, 1, 1), norm.bias - centre * scale
    return nn.functional.conv2d(x, weight, bias, *geometry)


def inverted(logit: Tensor, where: Tensor) -> Tensor:
    """The logit with the opposite answer at the given places, even where it is 0."""
    confidence = logit.abs() + torch.finfo(torch.float32).tiny
    return torch.where((logit > 0) ^ where, confidence, -confidence)
