"""The `adaptive` column: attacks on the whole defense, cheapest first."""

import torch
from torch import Tensor

from aigibench.attacks.adaptive.line_search import Paths
from aigibench.attacks.adaptive.stages import stages
from aigibench.attacks.base import Attack, AttackContext
from aigibench.wrappers.batch import Batch


def _run(context: AttackContext, batch: Batch, settings: Paths) -> Tensor:
    """Each stage gets the images that are not broken yet. The clean image counts too."""
    best, lowest = batch.x.clone(), context.picks(batch, batch.x)
    batch.credit("clean")
    remaining = stages(context)
    while len(left := torch.nonzero(lowest)[:, 0]) and (stage := next(remaining, None)):
        source, attack = stage
        points = context.run(attack, batch[left])
        picks = context.picks(batch[left], points)
        better = picks < lowest[left]
        best[left[better]], lowest[left[better]] = points[better], picks[better]
        batch[left[better]].credit(source)
    return best


ADAPTIVE = Attack(
    name="adaptive",
    summary="a suite that knows the defense",
    knows="defense",
    needs="gradient",
    place=1000,
    settings=Paths,
    table="paths",
    run=_run,
    parts=lambda context: (attack for _, attack in stages(context)),
)
