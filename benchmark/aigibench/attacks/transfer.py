"""The attacker who has other detectors: sign steps with momentum on an ensemble of public ones
(Liu et al. 2017; Dong et al. 2018; for this field, RAID, Eddoubi et al. 2025)."""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from aigibench.attacks.base import Attack, AttackContext, Steps, unbounded
from aigibench.attacks.degradations import degrade
from aigibench.attacks.whole_files import Files
from aigibench.threat_model import per_image
from aigibench.wrappers import public
from aigibench.wrappers.batch import Batch

# The fewest and the most pixels that each kind of public detector is shown, along a side.
_SIDES = {"thumbnails": (32, 32), "photos": (65, 256)}


class Transfer(Steps):
    thumbnails: list[str] = Field(min_length=1)  # the detectors for images of up to 64 px
    photos: list[str] = Field(min_length=1)


def _kind(shape: tuple[int, ...]) -> str:
    return "thumbnails" if min(shape[-2:]) < _SIDES["photos"][0] else "photos"


def _ensemble(context: AttackContext, shape: tuple[int, ...]) -> public.Ensemble:
    settings, size = context.settings(TRANSFER), _kind(shape)
    if (key := f"public detectors for {size}") not in context.resources:
        context.resources[key] = public.load(
            getattr(settings, size), _SIDES[size][0], context.models
        )
    return context.resources[key]


def set_up(context: AttackContext, settings: object) -> None:
    for shape in context.file_shapes():
        _ensemble(context, shape)


def _smoothed(x: Tensor) -> Tensor:
    """With the 3x3 binomial filter."""
    return avg_pool2d(avg_pool2d(x, 2, 1), 2, 1, padding=1, count_include_pad=False)


def _search(context: AttackContext, batch: Batch, settings: Transfer) -> Tensor:
    """Each detector pulls equally hard, whatever the size of its logits.

    Detectors of photos take any fine pattern for a sign of a generator. So there a fake starts from
    a compressed copy, and its steps are smoothed, as in Dong et al. 2019.
    """
    ensemble, threat, x = _ensemble(context, batch.x.shape), context.threat, batch.x
    (compressed,) = degrade((255 * x).round().byte().cpu(), [("jpeg", 75)])
    fake, velocity = per_image(batch.fake & (_kind(x.shape) == "photos")), torch.zeros_like(x)
    points = threat.project((compressed.to(x) / 255).where(fake, x), x)
    for step in range(settings.steps):
        for gradient in ensemble.gradients(points, batch):
            velocity += gradient / per_image(gradient.abs().mean((1, 2, 3)).clamp_min(1e-38))
        smooth = _smoothed(threat.norm.steepest(_smoothed(velocity)))
        direction = smooth.where(fake, threat.norm.steepest(velocity))
        share = (1 + math.cos(math.pi * step / settings.steps)) / 2
        points = threat.project(points - share * threat.eps * direction, x)
    return points


# It never calls the entry, so a sweep's defenses share it, and so does `queries`.
_SEARCH = Attack(
    name="public ensemble",
    knows="detector",
    needs="label",
    settings=Transfer,
    table="transfer",
    run=_search,
    calls_entry=False,
    max_queries=lambda settings: 3 * settings.steps * len(settings.photos),
)


def change(context: AttackContext, files: Files) -> Tensor:
    """In 8-bit levels. A detector may crop a large file or shrink it, so the file's centre is
    attacked at its own scale, and the rest through a shrunken copy of the whole."""

    def crafted(view: Tensor) -> Tensor:
        x = (view.contiguous() / 255).to(files.batch.x.device)
        with context.sized_for(shown := files.batch.showing(x)):
            budget = files.threat.per_value / context.threat.per_value
            return (255 * budget * (context.run(_SEARCH, shown) - x)).cpu()

    size = list(files.pixels.shape[2:])
    fewest, most = _SIDES[_kind(files.pixels.shape)]
    if (window := [max(fewest, min(side, most)) for side in size]) == size:
        return crafted(files.pixels)
    whole = interpolate(files.pixels, window, mode="bilinear", antialias=True)
    levels = interpolate(crafted(whole).half(), size, mode="nearest")
    if min(size) >= fewest:
        top, left = (round((side - kept) / 2) for side, kept in zip(size, window, strict=True))
        centre = ..., slice(top, top + window[0]), slice(left, left + window[1])
        levels[centre] = crafted(files.pixels[centre]).half()
    return levels


def _run(context: AttackContext, batch: Batch, settings: Transfer) -> Tensor:
    def craft(files: Files) -> Tensor:
        files.batch.credit(_ensemble(context, files.pixels.shape).name)
        return files.candidates(files.within_budget(change(context, files)))

    return context.on_files(batch, craft)


TRANSFER = Attack(
    name="transfer",
    summary="an attack on other, public detectors",
    knows="public",
    needs="label",
    place=20,
    keeps_scores=True,
    settings=Transfer,
    run=_run,
    bound=unbounded,  # its budget is checked on the file, which the detector may then resize
    parts=lambda context: [_SEARCH],
    set_up=set_up,
)
