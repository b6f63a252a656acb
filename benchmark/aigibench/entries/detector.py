"""The one shape that every detector is given."""

import numpy as np
from torch import Tensor, nn

from aigibench.adapter.module import Adapter
from aigibench.data.decode import Preprocess
from aigibench.entries.cards import Blueprint
from aigibench.results.origin import Origin


class Detector(Adapter):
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
        super().__init__(network, name)
        self.architecture, self.preprocess = architecture, preprocess or Preprocess()
        self.blueprint: Blueprint | None = None  # what a detector of the zoo was built from
        self.defense = ""  # the training-time defense that its weights come from
        self.origin = Origin({}, "private")  # of its weights
        self.trained_on: np.ndarray | None = None  # see `training_record`
        self.is_classifier = False  # of transformers or timm, with an input rule of its own

    @property
    def weighted(self) -> nn.Module:
        """The module whose keys a checkpoint has."""
        return self.network.get_submodule("classifier") if self.is_classifier else self.network

    def prepared(self, x: Tensor) -> Tensor:
        if side := self.preprocess.scale_to:
            shrinks = max(x.shape[2:]) > side
            x = nn.functional.interpolate(x, (side, side), mode="bilinear", antialias=shrinks)
        return super().prepared(x)
