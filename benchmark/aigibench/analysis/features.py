"""A detector's logits, and the features that its last layer turns into them."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from aigibench.engine.job import Job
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
def logits(job: Job, points: Tensor) -> Tensor:
    size = job.chunks.planned((points.shape[2], points.shape[3]))
    return torch.cat([job.entry.detector(x.clone()) for x in points.split(size)])


@torch.no_grad()
def logits_and_features(job: Job, points: Tensor) -> tuple[Tensor, Tensor]:
    found = []
    for x in points.split(job.chunks.planned((points.shape[2], points.shape[3]))):
        with _LastLayer() as last:
            logit = logits(job, x)
        if last.given is None or len(last.given) != len(x):
            raise UserError(f"{job.run.model} does not end in a linear or convolutional layer.")
        features = last.given.mean((2, 3)) if last.given.ndim == 4 else last.given.flatten(1)
        found.append((logit, features))
    return torch.cat([logit for logit, _ in found]), torch.cat([z for _, z in found])
