"""A search that needs only the defense's answers: RayS (Chen & Gu 2020) with one query per try."""

import torch
from torch import Tensor

from aigibench.attacks.best import BestSoFar
from aigibench.threat_model import ThreatModel, per_image
from aigibench.wrappers.batch import Batch, Model

_HALVINGS = 10
_SHRINK = 0.98


def rays(model: Model, batch: Batch, threat: ThreatModel, queries: int, wrong: Tensor) -> Tensor:
    """Start from an image that gets the `wrong` answer, and pull it towards the clean one.

    Each query flips one block of the change's signs and shortens the change. If the answer is still
    wrong, that is kept. Every query is of the same kind, so all images of a batch stay in step.
    """
    distance = threat.norm.distance

    def is_wrong(change: Tensor) -> Tensor:
        return model.margin((best.batch.x + change).clamp(0, 1), best.batch) < 0

    def shortened(change: Tensor) -> Tensor:
        """By bisection, as far as the answer stays wrong."""
        low, high = torch.zeros_like(distance(change)), torch.ones_like(distance(change))
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            still = is_wrong(per_image(middle) * change)
            low, high = low.where(still, middle), middle.where(still, high)
        return per_image(high) * change

    best, corner = BestSoFar(model, batch), threat.norm.steepest(wrong - batch.x)
    change = torch.where(per_image(is_wrong(corner)), corner, wrong - batch.x)
    size, blocks, block = batch.x[0].numel(), 2, 0
    for query in range(queries + 1):
        if query % 100 == 0 or query == queries:
            change = shortened(change)
            best.offer(threat.project(best.batch.x + change, best.batch.x))
            (change,) = best.narrow(change, now=True)
        if query == queries or not len(best):
            break
        trial = (_SHRINK * change).contiguous()
        trial.view(len(best), -1)[:, block * size // blocks : (block + 1) * size // blocks] *= -1
        change = torch.where(per_image(is_wrong(trial)), trial, change)
        if (block := block + 1) == blocks:
            blocks, block = 2 * blocks if 2 * blocks <= size else 2, 0
    return best.result()
