"""`patchcnn` on what NPR sees: the control of the experiment on collapse in docs/findings.md."""

from torch import Tensor, nn

from aigibench_zoo.detectors.patchcnn import PatchCNN
from aigibench_zoo.layers import cell_residual


class FineDetail(PatchCNN):
    returns = "logits"

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(cell_residual(x) + 0.5)  # which `patchcnn` takes away again


def build() -> nn.Module:
    return FineDetail()
