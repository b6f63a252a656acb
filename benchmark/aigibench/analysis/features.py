"""A detector's logits, and the features that its last layer turns into them."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from aigibench.engine.prepare import Evaluation
from aigibench.errors import UserError


class _LastLayer(TorchFunctionMode):
    given: Tensor | None = None

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.nn.functional.linear, torch.conv2d):
            self.given = args[0]
        return function(*args, **kwargs or {})


@torch.no_grad()
def logits(evaluation: Evaluation, points: Tensor) -> Tensor:
    size = evaluation.batcher.planned((points.shape[2], points.shape[3]))
    return torch.cat([evaluation.entry.detector(x.clone()) for x in points.split(size)])


@torch.no_grad()
def logits_and_features(evaluation: Evaluation, points: Tensor) -> tuple[Tensor, Tensor]:
    found = []
    for x in points.split(evaluation.batcher.planned((points.shape[2], points.shape[3]))):
        with _LastLayer() as last:
            logit = logits(evaluation, x)
        if last.given is None or len(last.given) != len(x):
            raise UserError(
                f"{evaluation.run.model} does not end in a linear or convolutional layer."
            )
        features = last.given.mean((2, 3)) if last.given.ndim == 4 else last.given.flatten(1)
        found.append((logit, features))
    return torch.cat([logit for logit, _ in found]), torch.cat([z for _, z in found])
