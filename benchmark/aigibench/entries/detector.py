"""The one shape that every detector is given."""

from pathlib import Path

import torch
from torch import Tensor, nn

from aigibench.data.decode import Preprocess
from aigibench.errors import UserError


def one_logit(output: object, images: int) -> Tensor:
    """`(N,)` from an output shaped `(N,)`, `(N,1)` or `(N,2)`, whose columns are real and fake."""
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor):
        raise UserError(f"The model must return a tensor, not {type(output).__name__}.")
    if output.dtype != torch.float64:
        output = output.float()
    if output.shape == (images, 2):
        return output[:, 1] - output[:, 0]
    if output.shape in ((images,), (images, 1)) or (output.ndim, images) == (0, 1):
        return output.reshape(images)
    raise UserError(
        f"For {images} images the model returned the shape {tuple(output.shape)}; "
        "it must be (N,), (N,1) or (N,2)."
    )


class Detector(nn.Module):
    """Float RGB `(N,3,H,W)` in [0,1] -> `(N,)` logits, above 0 for fake.

    `preprocess` turns a PIL image into the pixels that the weights expect. It is not part of
    `forward`, because attacks work on its result.
    """

    def __init__(
        self,
        network: nn.Module,
        name: str,
        preprocess: Preprocess | None = None,
        architecture: str = "",
    ) -> None:
        super().__init__()
        self.network, self.name, self.architecture = network, name, architecture
        self.preprocess = preprocess or Preprocess()
        self.training_ids: Path | None = None  # where `train` lists the images that it used

    def forward(self, x: Tensor) -> Tensor:
        if side := self.preprocess.scale_to:
            shrinks = max(x.shape[2:]) > side
            x = nn.functional.interpolate(x, (side, side), mode="bilinear", antialias=shrinks)
        return one_logit(self.network(x), len(x))
