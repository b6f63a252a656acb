"""Stable Diffusion, or its autoencoder alone, as a way from images to latents and back."""

from pathlib import Path
from typing import Any

import diffusers
import torch
from torch import Tensor, nn

from aigibench import hub
from aigibench.attacks.stealth.settings import Stealth
from aigibench.errors import imported
from aigibench.progress import without_bars


def _pretrained(kind: Any, model: str, **options: Any) -> Any:
    repo, _, revision = (model, "", "") if Path(model).is_dir() else model.partition("@")
    way_out = "A protocol file can name another model, or a folder, under [sdiff]."
    with hub.reaching(repo, way_out), without_bars(diffusers):
        return kind.from_pretrained(repo, revision=revision or None, **options)


class Autoencoder:
    def __init__(self, vae: Any, device: torch.device) -> None:
        self.vae = vae.eval().requires_grad_(False).to(device)
        self.vae.to(memory_format=torch.channels_last)
        self.factor = 2 ** (len(vae.config.block_out_channels) - 1)

    def padded(self, x: Tensor) -> Tensor:
        """In [-1,1], with sides that the autoencoder gives back unchanged."""
        right, bottom = (-side % self.factor for side in (x.shape[3], x.shape[2]))
        return nn.functional.pad(2 * x - 1, (0, right, 0, bottom), mode="replicate")

    def posterior(self, x: Tensor) -> Any:
        return self.vae.encode(self.padded(x)).latent_dist

    def decode(self, latents: Tensor, like: Tensor) -> Tensor:
        """Not clamped. `latents` are on the diffusion model's scale."""
        image = self.vae.decode(latents / self.vae.config.scaling_factor).sample
        return (image[..., : like.shape[2], : like.shape[3]].float() + 1) / 2

    def invert(self, latents: Tensor) -> Tensor:
        return latents

    def denoise(self, latents: Tensor) -> Tensor:
        return latents


class Diffusion(Autoencoder):
    """Adds the last few steps of a DDIM schedule, with an empty prompt."""

    def __init__(self, settings: Stealth, device: torch.device) -> None:
        imported("transformers")
        pipeline = _pretrained(
            diffusers.StableDiffusionPipeline,
            settings.model,
            safety_checker=None,
            requires_safety_checker=False,
        )
        super().__init__(pipeline.vae, device)
        self.unet = pipeline.unet.eval().requires_grad_(False).to(device)
        with torch.no_grad():
            self.prompt = pipeline.encode_prompt("", torch.device("cpu"), 1, False)[0].to(device)
        self.down, self.up = (
            kind.from_config(pipeline.scheduler.config, clip_sample=False)
            for kind in (diffusers.DDIMScheduler, diffusers.DDIMInverseScheduler)
        )
        for scheduler in (self.down, self.up):
            scheduler.set_timesteps(settings.schedule)
        self.depth = settings.depth

    def _walk(self, scheduler: Any, timesteps: Tensor, latents: Tensor) -> Tensor:
        for t in timesteps:
            noise = self.unet(latents, t, self.prompt.expand(len(latents), -1, -1)).sample
            latents = scheduler.step(noise.float(), t, latents).prev_sample
        return latents

    def invert(self, latents: Tensor) -> Tensor:
        return self._walk(self.up, self.up.timesteps[: self.depth], latents)

    def denoise(self, latents: Tensor) -> Tensor:
        return self._walk(self.down, self.down.timesteps[-self.depth :], latents)


def autoencoder(settings: Stealth, device: torch.device) -> Autoencoder:
    return Autoencoder(_pretrained(diffusers.AutoencoderKL, settings.vae), device)
