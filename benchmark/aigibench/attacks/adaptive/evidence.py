"""What an image's own searches say about whether more of them could still break it."""

import torch
from torch import Tensor

from aigibench.threat_model import ThreatModel
from aigibench.wrappers.batch import Batch, Model

# An image is near the boundary if its margin is below this many times the difference between its
# searches, plus this share of the margin that it has lost.
DISAGREEMENTS, SHARE_OF_LOSS = 3, 0.15
# A search without gradients should add next to nothing to one with them.
_FREE_GAIN = 0.1
_STEP = 1 / 32  # of the budget


def is_near(clean: Tensor, found: Tensor) -> Tensor:
    """From the clean margins, and those that the latest searches reached, one row for each."""
    lowest = found.amin(0)
    return lowest < DISAGREEMENTS * (found.amax(0) - lowest) + SHARE_OF_LOSS * (clean - lowest)


def search_without_gradient_gains(clean: Tensor, before: Tensor, after: Tensor) -> Tensor:
    return before - after > _FREE_GAIN * (clean - before).clamp_min(0)


def gradient_misleads(model: Model, batch: Batch, threat: ThreatModel) -> Tensor:
    """Whether finite differences contradict it, along itself or along a random direction.

    The second shows a part of the model that moves the answer and has no gradient.
    """
    x, (_, gradient) = batch.x, model.gradient(batch.x, batch)
    errors = []
    for direction in (gradient, batch.uniform("finite differences")):
        ahead, behind = (threat.step(x, x, direction, side * _STEP) for side in (-1, 1))
        terms = (gradient * (ahead - behind)).flatten(1).double()
        delivered = model.margin(ahead, batch) - model.margin(behind, batch)
        expected = terms.sum(1) / 2 if direction is gradient else 2 * terms.norm(dim=1)
        errors.append(~((delivered - terms.sum(1)).abs() < expected))
    return torch.stack(errors).any(0).cpu()
