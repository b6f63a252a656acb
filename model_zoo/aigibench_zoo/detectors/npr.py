"""Neighbouring pixel relationships (Tan et al. 2024): a shallow ResNet on 2x2 pixel differences."""

from torch import Tensor, nn

from aigibench_zoo.layers import IMAGENET, Normalize, ShallowResNet

VERSION = 1


class NPR(ShallowResNet):
    def __init__(self) -> None:
        super().__init__(outputs=1)
        self.normalize = Normalize(*IMAGENET)

    def forward(self, x: Tensor) -> Tensor:
        # An odd last row or column is dropped, as the authors advise.
        height, width = x.shape[2] // 2 * 2, x.shape[3] // 2 * 2
        x = self.normalize(x[:, :, :height, :width])
        top_left = nn.functional.interpolate(x[:, :, ::2, ::2], scale_factor=2)
        return super().forward((x - top_left) * 2 / 3)


def build() -> nn.Module:
    return NPR()
