"""Neighbouring pixel relationships (Tan et al. 2024): a shallow ResNet on 2x2 pixel differences."""

from torch import Tensor, nn

from aigibench_zoo.layers import IMAGENET, Normalize, ShallowResNet, cell_residual

VERSION = 1


class NPR(ShallowResNet):
    def __init__(self) -> None:
        super().__init__(outputs=1)
        self.normalize = Normalize(*IMAGENET)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(cell_residual(self.normalize(x)) * 2 / 3)


def build() -> nn.Module:
    return NPR()
