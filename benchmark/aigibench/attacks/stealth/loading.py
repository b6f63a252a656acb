"""Load StealthDiffusion's models for a run, and train Control-VAE once per dataset."""

import logging
from collections.abc import Callable
from functools import partial

import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor

from aigibench import files, randomness
from aigibench.attacks.stealth import control_training
from aigibench.attacks.stealth.attack import stealth_diffusion
from aigibench.attacks.stealth.control import Control
from aigibench.attacks.stealth.latents import Autoencoder, Diffusion, autoencoder
from aigibench.attacks.stealth.settings import Stealth
from aigibench.data.selection import Selection
from aigibench.errors import UserError
from aigibench.progress import bars
from aigibench.wrappers.batch import Batch, Model
from aigibench.wrappers.batching import MicroBatcher

log = logging.getLogger(__name__)


def load(
    whole: bool, settings: Stealth, reals: Callable[[int], Selection], device: torch.device
) -> tuple[Callable[[Model, Batch], Tensor], MicroBatcher]:
    """The attack on the `whole` of Stable Diffusion, or on its autoencoder alone."""
    if settings.depth > settings.schedule:
        raise UserError("sdiff.depth cannot be more than sdiff.schedule.")
    latents = (Diffusion if whole else autoencoder)(settings, device)
    control = _control(latents, settings, reals) if whole else None
    attack = partial(stealth_diffusion, latents=latents, control=control, settings=settings)
    return attack, MicroBatcher(device, halvings=2)  # a decoder's activations dwarf a detector's


def _control(latents: Autoencoder, settings: Stealth, reals: Callable[[int], Selection]) -> Control:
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
