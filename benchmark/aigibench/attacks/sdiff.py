"""The `sdiff` columns: load their models once per run, and train Control-VAE once per dataset."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor

from aigibench import files, randomness
from aigibench.attacks.target import Target
from aigibench.data.selection import Selection
from aigibench.engine.chunks import Chunks
from aigibench.errors import UserError, imported
from aigibench.progress import bars
from aigibench.protocols.stealth import Stealth

if TYPE_CHECKING:
    from aigibench.attacks.stealth.control import Control
    from aigibench.attacks.stealth.latents import Autoencoder

log = logging.getLogger(__name__)


def model_name(column: str, settings: Stealth) -> str:
    return settings.model_dump()["vae" if column.startswith("sdiff-vae") else "model"]


def attack(
    name: str, settings: Stealth, reals: Callable[[int], Selection], device: torch.device
) -> Callable[[Target], Tensor]:
    """`sdiff` or `sdiff-vae`, unprojected."""
    imported("diffusers")
    from aigibench.attacks.stealth import latents as models
    from aigibench.attacks.stealth.attack import stealth_diffusion

    if settings.depth > settings.schedule:
        raise UserError("sdiff.depth cannot be more than sdiff.schedule.")
    latents = (models.Diffusion if name == "sdiff" else models.autoencoder)(settings, device)
    control = _control(latents, settings, reals) if name == "sdiff" else None
    chunks = Chunks(device, halvings=2)  # a decoder's activations dwarf a detector's

    def run(target: Target) -> Tensor:
        points = torch.empty_like(target.x)

        def work(part: slice) -> None:
            some = target[torch.arange(len(target))[part]]
            points[part] = stealth_diffusion(
                some, latents=latents, control=control, settings=settings
            )

        chunks.each(len(target), (points.shape[2], points.shape[3]), work)
        return points

    return run


def _control(
    latents: "Autoencoder", settings: Stealth, reals: Callable[[int], Selection]
) -> "Control":
    from aigibench.attacks.stealth import control_training
    from aigibench.attacks.stealth.control import Control

    images, control = reals(settings.control.images), Control(latents).to(latents.vae.device)
    recipe = settings.model_dump_json(include={"model", "control"})
    path = (
        files.cache() / "control" / f"{randomness.derive(recipe, images.digest):016x}.safetensors"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            log.warning("Training Control-VAE on %d real images. This happens once.", len(images))
            with bars(log.isEnabledFor(logging.INFO)) as shown, files.atomic(path) as scratch:
                task = shown.add_task("Control-VAE", total=1)
                control_training.train(
                    control, images, settings.control, lambda share: shown.advance(task, share)
                )
                state = {key: t.contiguous() for key, t in control.state_dict().items()}
                safetensors.torch.save_file(state, scratch)
    control.load_state_dict(safetensors.torch.load_file(path))
    return control.requires_grad_(False)
