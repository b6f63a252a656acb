"""Small detectors as a user might bring them. The attacks were tuned on `transformer` alone."""

from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock
from torchvision.transforms import Normalize


class Wrapped(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.normalize = network, Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26))

    def forward(self, x: Tensor) -> Tensor:
        return self.network(self.normalize(x))


def residual() -> nn.Module:
    """ReLU, max pooling and two classes."""
    return Wrapped(
        nn.Sequential(
            *(nn.Conv2d(3, 24, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), BasicBlock(24, 24)),
            *(nn.Conv2d(24, 48, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), BasicBlock(48, 48)),
            *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(192, 2)),
        )
    )


class _Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.places = nn.Conv2d(3, 64, 8, 8), nn.Embedding(16, 64)
        layer = nn.TransformerEncoderLayer(64, 4, 128, 0, "gelu", batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(layer, 2, nn.LayerNorm(64), enable_nested_tensor=False)
        self.head = nn.Linear(64, 1)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.patches(x).flatten(2).mT + 0.1 * self.places.weight
        return self.head(self.blocks(tokens).mean(1))


def transformer() -> nn.Module:
    return Wrapped(_Transformer())


def separable() -> nn.Module:
    """Depthwise convolutions, GroupNorm and Hardswish."""

    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        depthwise = nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs)
        mixed = nn.Conv2d(inputs, outputs, 1), nn.GroupNorm(4, outputs), nn.Hardswish()
        return nn.Sequential(depthwise, *mixed)

    stem = nn.Conv2d(3, 24, 4, 2, 1), nn.Hardswish()
    head = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, 1)
    return Wrapped(nn.Sequential(*stem, block(24, 48, 2), block(48, 64, 2), *head))
