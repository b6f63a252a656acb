"""aigibench's own small CNN for adversarial training above thumbnail size, on 4x4 patches.

Each patch is reduced to 16 values, so training chooses which fine detail to keep. Three strided
layers then widen the view to most of a 128 px image.
"""

from torch import Tensor, nn

VERSION = 1
RECIPE = {"lr": 6e-3, "weight_decay": 0.3, "optimizer": "muon", "average": 0.125}
PATCH = 4


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


def patches(x: Tensor) -> Tensor:
    """Each whole patch as the channels of one pixel.

    A strided convolution of three channels would do, but on a CPU its gradient is far slower.
    """
    rows, columns = x.shape[2] // PATCH, x.shape[3] // PATCH
    if x.shape[2:] != (rows * PATCH, columns * PATCH):
        x = x[:, :, : rows * PATCH, : columns * PATCH]
    cut = x.permute(0, 2, 3, 1).reshape(len(x), rows, PATCH, columns, 3 * PATCH)
    return cut.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


class PatchCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        embedding = nn.Conv2d(3 * PATCH**2, 16, 1, bias=False)
        self.stem = nn.Sequential(embedding, _layer(16, 32), _layer(32, 48, 2))
        self.down = nn.ModuleList([_layer(48, 64, 2), _layer(64, 96, 2)])
        self.residual = nn.ModuleList([_layer(64, 64), _layer(96, 96)])
        self.head = nn.Linear(96, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(patches(x) - 0.5)
        for down, residual in zip(self.down, self.residual, strict=True):
            x = down(x)
            x = x + residual(x)
        return self.head(x.mean((2, 3)))


def build() -> nn.Module:
    return PatchCNN()
