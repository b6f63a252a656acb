"""DiffPure (Nie et al. 2022): drown the image in noise, and denoise it with a diffusion model.

This is the paper's DDPM variant. Its default model is not the authors' checkpoint, and was trained
on CIFAR-10, which is CIFAKE's real class.
"""

import diffusers
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

VERSION = 1
CIFAR = "google/ddpm-cifar10-32", "267b167dc01f0e4e61923ea244e8b988f84deb80"
# Attacks first try a cheap gradient through this many large steps, as Lee & Kim 2023 do.
SURROGATE_STEPS = 2


class DiffPure(nn.Module):
    def __init__(self, detector: nn.Module, model: str | None, t: int, steps: int) -> None:
        super().__init__()
        self.detector, self.t, self.steps, self.any_size = detector, t, steps, model is not None
        repo, revision = (model, None) if model else CIFAR
        pipeline = diffusers.DDPMPipeline.from_pretrained(repo, revision=revision)
        self.schedule = {
            k: v for k, v in pipeline.scheduler.config.items() if not k.startswith("_")
        }
        self.unet = pipeline.unet.requires_grad_(False)

    def purify(self, x: Tensor, steps: int) -> Tensor:
        size, side = x.shape[2:], self.unet.config.sample_size
        if size != (side, side) and not self.any_size:
            raise ValueError("for images other than 32 px, name a DDPM: --option model=OWNER/REPO")
        scheduler = diffusers.DDPMScheduler.from_config(self.schedule, variance_type="fixed_small")
        scheduler.set_timesteps(timesteps=[self.t * i // steps - 1 for i in range(steps, 0, -1)])
        z = 2 * nn.functional.interpolate(x, side, mode="bilinear") - 1
        z = scheduler.add_noise(z, torch.randn_like(z), scheduler.timesteps[:1])
        for t in scheduler.timesteps:
            noise = checkpoint(self.unet, z, t, use_reentrant=False).sample
            z = scheduler.step(noise, t, z).prev_sample
        return nn.functional.interpolate((z + 1) / 2, size, mode="bilinear").clamp(0, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.detector(self.purify(x, self.steps))

    def surrogate(self, x: Tensor) -> Tensor:
        return self.detector(self.purify(x, min(self.steps, SURROGATE_STEPS)))


def build(
    detector: nn.Module, model: str | None = None, t: int = 100, steps: int | None = None
) -> nn.Module:
    """`t` is the noise level out of 1,000. Fewer `steps` than `t` denoise faster, in strides."""
    steps = t if steps is None else steps
    if not 1 <= steps <= t <= 1000:
        raise ValueError("1 <= steps <= t <= 1000 must hold")
    return DiffPure(detector, model, t, steps)
