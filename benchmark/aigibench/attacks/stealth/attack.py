"""The attack: PGD, then a search among the latents, then a decoding that hides its traces."""

import torch
from torch import Tensor

from aigibench.attacks.pgd import pgd
from aigibench.attacks.stealth.control import Control
from aigibench.attacks.stealth.latents import Autoencoder
from aigibench.attacks.stealth.settings import Stealth
from aigibench.threat_model import ThreatModel, per_image
from aigibench.wrappers.batch import Batch, Model

# The authors soften their cross-entropy by this much, so that it keeps a gradient.
_TEMPERATURE = 10


def _in_8_bits(x: Tensor) -> Tensor:
    return (x.clamp(0, 1) * 255).round() / 255


@torch.no_grad()
def stealth_diffusion(
    model: Model, batch: Batch, *, latents: Autoencoder, control: Control | None, settings: Stealth
) -> Tensor:
    """The result is in no ball.

    The autoencoder loses far more of an image than a small ball holds. Control-VAE puts that back.
    Without one, what the first decoding lost is added to every later one.
    """

    def nudged(x: Tensor) -> Tensor:
        small = ThreatModel(settings.pgd.eps)
        return _in_8_bits(pgd(model, batch.around(x), small, settings.pgd, random_start=False))

    first = nudged(batch.x)
    posterior = latents.posterior(first)
    uniform = batch.uniform("posterior", tuple(posterior.mean.shape[1:]))
    normal = 2**0.5 * uniform.clamp_min(1e-7 - 1).erfinv()
    z = (posterior.mean + posterior.std * normal) * latents.vae.config.scaling_factor
    lost = 0 if control else first - latents.decode(z, first)
    z = latents.invert(z).requires_grad_()

    optimizer = torch.optim.AdamW([z], settings.lr)
    for _ in range(settings.steps):
        with torch.enable_grad():
            image = (latents.decode(latents.denoise(z), first) + lost).clamp(0, 1)
        margin, gradient = model.gradient(image.detach(), batch)
        weight = per_image((-margin / _TEMPERATURE).sigmoid().float())
        (z.grad,) = torch.autograd.grad(image, z, weight * gradient)
        optimizer.step()

    z = latents.denoise(z)
    image = control(z, nudged(first)) if control else latents.decode(z, first) + lost
    return _in_8_bits(image).contiguous()
