"""Load a detector by name or from a file."""

import logging
from pathlib import Path

import torch
from torch import Tensor, nn

from aigibench import names
from aigibench.data import catalog
from aigibench.data.decode import Preprocess
from aigibench.entries import cards, checkpoints, factories
from aigibench.errors import UserError, blaming
from aigibench.randomness import seeded

log = logging.getLogger(__name__)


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

    def forward(self, x: Tensor) -> Tensor:
        return one_logit(self.network(x), len(x))


def load_model(
    name: str, dataset: str | None = None, *, checkpoint: str | Path | None = None
) -> Detector:
    """Load `NAME`, `NAME.TAG` or `FILE.py:FACTORY`, in eval mode on the CPU.

    A bare `NAME` gets the weights trained on `dataset`. `checkpoint` replaces the weights.
    """
    with seeded(0):  # so that weights which no file sets are the same in every run
        if factories.is_file(name):
            with blaming(f"{name} failed"):
                network = factories.from_file(name)()
            if not isinstance(network, nn.Module):
                raise UserError(f"{name} must return an nn.Module, not {type(network).__name__}.")
            detector = Detector(network, factories.display_name(name))
        else:
            detector = _from_zoo(name, dataset, weights=checkpoint is None)
    if checkpoint is not None:
        path = Path(checkpoint).expanduser()
        checkpoints.load(detector.network, checkpoints.read(path), path)
        detector.name += f" ({path.name})"
    return detector.eval()


def _from_zoo(name: str, dataset: str | None, weights: bool) -> Detector:
    small = dataset in names.available("dataset") and catalog.spec(str(dataset)).image_size
    path = cards.choose(name, dataset, must_match=bool(small))
    card, (architecture, _, tag) = cards.read(path), path.stem.partition(".")
    network = factories.zoo_module("detector", architecture).build()
    if weights:
        file = path.parent / card.weights.file
        checkpoints.load(network, checkpoints.read(file), file)
        if card.notice and tag != dataset:
            log.warning("Using %s. %s", path.stem, card.notice)
    return Detector(network, path.stem, card.preprocess, architecture)
