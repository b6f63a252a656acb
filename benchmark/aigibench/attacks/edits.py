"""The attacker who has an image editor: the worst of a fixed list of edits, for each image."""

from typing import Annotated

import torch
from pydantic import AfterValidator, Field
from torch import Tensor

from aigibench import columns
from aigibench.attacks.base import Attack, AttackContext, Settings, unbounded
from aigibench.attacks.degradations import degrade
from aigibench.attacks.whole_files import Files
from aigibench.threat_model import per_image
from aigibench.wrappers.batch import Batch


def _change(edit: str) -> tuple[str, int]:
    if not (parts := columns.degraded(f"{columns.CLEAN}+{edit}")):
        raise ValueError(f"{edit!r} is none of {', '.join(columns.DEGRADATIONS)} with a level")
    return parts[1:]


class Edits(Settings):
    each: list[Annotated[str, AfterValidator(lambda e: _change(e) and e)]] = Field(min_length=1)


def _run(context: AttackContext, batch: Batch, settings: Edits) -> Tensor:
    """Every edit is tried, so the scores still rank the images. A random defense has no such
    scores, and its answers are dear, so there the first edit that always works ends the search."""

    def margins(points: Tensor, some: Batch) -> Tensor:
        if context.models.random:
            return context.models.defense.margin(points, some).cpu()
        some.count(1)
        right, margin = context.judged(some, points)
        return torch.where(right > 0, margin + 1e-300, margin - 1e-300)

    def worst(files: Files) -> Tensor:
        points, lowest = files.batch.x.clone(), margins(files.batch.x, files.batch)
        files.batch.credit(columns.CLEAN)
        edited = degrade(files.pixels, list(map(_change, settings.each)))
        for name, pixels in zip(settings.each, edited, strict=True):
            if len(left := ((lowest > 0) | (not context.models.random)).nonzero()[:, 0]):
                found = margins(trial := files.read(pixels[left], None), files.batch[left])
                better = found < lowest[left]
                points[left] = trial.where(per_image(better).to(trial.device), points[left])
                lowest[left] = found.minimum(lowest[left])
                files.batch[left[better]].credit(name)
        return points

    return context.on_files(batch, worst)


EDITS = Attack(
    name="edits",
    summary="the worst of some everyday edits, such as JPEG and scaling",
    knows="public",
    needs="label",
    place=10,
    keeps_scores=True,
    settings=Edits,
    run=_run,
    bound=unbounded,
    max_queries=lambda settings: 1 + len(settings.each),
)
