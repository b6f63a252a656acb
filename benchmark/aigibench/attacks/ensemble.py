"""Run searches on the detector as AutoAttack does."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from aigibench.attacks.base import Attack, AttackContext
from aigibench.threat_model import per_image
from aigibench.wrappers.batch import Batch


def in_turn(*searches: Attack) -> Callable[[AttackContext, Batch, object], Tensor]:
    """Each gets the images that the detector still has right. One that none breaks stays clean."""

    def run(context: AttackContext, batch: Batch, settings: object) -> Tensor:
        detector, uncounted = replace(context.models.detector, margin_offset=0), batch.afresh()
        points = batch.x.clone()
        left = (detector.margin(points, uncounted) > 0).nonzero()[:, 0]
        for search in searches:
            if len(left):
                found = context.run(search, batch[left])
                broken = detector.margin(found, uncounted[left]) < 0
                points[left] = torch.where(per_image(broken), found, points[left])
                left = left[~broken]
        return points

    return run
