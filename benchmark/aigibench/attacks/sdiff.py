"""The columns of StealthDiffusion (Zhou et al. 2024). `stealth/` has the attack itself."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from aigibench.attacks.base import Attack, AttackContext, unbounded
from aigibench.attacks.stealth.settings import Stealth
from aigibench.errors import imported
from aigibench.wrappers.batch import Batch


def _shared(model: str, projected: bool) -> dict[str, Any]:
    """The fields of a column that runs on the `model` or the `vae` of the settings."""
    name = f"StealthDiffusion's {model}"

    def set_up(context: AttackContext, settings: Stealth) -> None:
        if name not in context.resources:
            imported("diffusers")
            from aigibench.attacks.stealth.loading import load

            device = context.models.defense.batcher.device
            context.resources[name] = load(model == "model", settings, context.reals, device)

    def search(context: AttackContext, batch: Batch, settings: Stealth) -> Tensor:
        attack, batcher = context.resources[name]
        points = torch.empty_like(batch.x)
        for attempt in batcher.attempts(points.shape):
            with attempt as part:
                points[part] = attack(context.models.detector, batch[part])
        return points

    fields: dict[str, Any] = {"needs": "gradient", "settings": Stealth, "table": "sdiff"}
    raw = Attack(name=name, knows="detector", run=search, bound=unbounded, **fields)
    raw = replace(raw, max_queries=lambda settings: settings.steps + 2 * settings.pgd.steps)

    def run(context: AttackContext, batch: Batch, settings: Stealth) -> Tensor:
        points = context.run(raw, batch)
        batch.credit(settings.model_dump()[model])
        return context.threat.project(points, batch.x) if projected else points

    fields |= {"run": run, "parts": lambda context: [raw], "set_up": set_up}
    return fields if projected else fields | {"bound": unbounded}


SDIFF = Attack(
    name="sdiff",
    summary="StealthDiffusion, projected into the ball",
    knows="detector",
    place=80,
    **_shared("model", projected=True),
)
SDIFF_RAW = Attack(
    name="sdiff-raw",
    summary="StealthDiffusion as it comes, with no limit on the change",
    knows="detector",
    place=81,
    **_shared("model", projected=False),
)
VAE = Attack(
    name="sdiff-vae",
    summary="its latent search through the autoencoder alone, projected",
    knows="detector",
    place=82,
    **_shared("vae", projected=True),
)
VAE_RAW = Attack(
    name="sdiff-vae-raw",
    summary="the same with no limit on the change",
    knows="detector",
    place=83,
    **_shared("vae", projected=False),
)
