"""UnivFD (Ojha et al. 2023): a linear head on frozen CLIP ViT-L/14."""

from torch import Tensor, nn

from aigibench_zoo import clip
from aigibench_zoo.layers import CLIP, Normalize

VERSION = 1
INPUT_SIZE = 224
BACKBONE = clip.WEIGHTS


class UnivFD(nn.Linear):
    def __init__(self, backbone: dict[str, Tensor]) -> None:
        super().__init__(768, 1)
        self.normalize, self.backbone = Normalize(*CLIP), clip.tower(backbone)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.backbone(self.normalize(x)))


def build(backbone: dict[str, Tensor]) -> nn.Module:
    return UnivFD(backbone)
