"""Train Control-VAE to reconstruct real images, with the noise that real images have."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, fft, nn
from torchvision.transforms.v2.functional import center_crop, gaussian_blur

from aigibench import randomness
from aigibench.attacks.stealth.control import Control, features
from aigibench.attacks.stealth.latents import Autoencoder
from aigibench.attacks.stealth.settings import ControlTraining
from aigibench.data.selection import Selection

_LARGEST_SIDE = 224


def noise_spectrum(x: Tensor) -> Tensor:
    """The amplitudes of what a small blur removes, averaged over the batch."""
    return fft.fft2(x - gaussian_blur(x, [3, 3]), norm="ortho").abs().mean(0)


def focal_frequency(a: Tensor, b: Tensor) -> Tensor:
    """Jiang et al. 2021: the squared spectral error, weighted towards the worst frequencies."""
    error = fft.fft2(a - b, norm="ortho").abs()
    weight = error / error.amax((2, 3), keepdim=True).clamp_min(1e-12)
    return (weight.detach() * error.square()).mean()


def perceptual(latents: Autoencoder, a: Tensor, b: Tensor) -> Tensor:
    """LPIPS's distance between unit-length features, taken in the frozen encoder."""
    first, second = (features(latents.vae.encoder, latents.padded(x)) for x in (a, b))
    unit = nn.functional.normalize
    pairs = zip(first, second, strict=True)
    return torch.stack([(unit(p) - unit(q)).square().sum(1).mean() for p, q in pairs]).sum()


def train(
    control: Control, reals: Selection, settings: ControlTraining, on_step: Callable[[float], None]
) -> None:
    """`on_step` is told what share of the work each step was."""
    latents, device = control.latents, control.latents.vae.device
    side = min(_LARGEST_SIDE, *(min(shape) for shape in reals.shapes))

    def batches(order: Tensor) -> Iterator[Tensor]:
        for some in order.split(settings.batch_size):
            groups = reals.groups(some.tolist(), lambda shape: len(some))  # noqa: B023
            yield torch.cat([center_crop(reals.load(g), [side, side]) for g in groups]).to(device)

    spectra = (len(x) * noise_spectrum(x) for x in batches(torch.arange(len(reals))))
    prototype = sum(spectra) / len(reals)
    optimizer = torch.optim.AdamW(control.parameters(), settings.lr)
    for epoch in range(settings.epochs):
        order = torch.randperm(len(reals), generator=randomness.generator("control", epoch))
        for x in batches(order):
            with torch.enable_grad():
                made = control(latents.posterior(x).mean * latents.vae.config.scaling_factor, x)
                loss = (
                    perceptual(latents, made, x)
                    + (made - x).abs().mean()
                    + settings.frequency * focal_frequency(made, x)
                    + settings.prototype * (noise_spectrum(made) - prototype).abs().mean()
                )
                optimizer.zero_grad()
                loss.backward()
            optimizer.step()
            on_step(len(x) / len(reals) / settings.epochs)
    optimizer.zero_grad()
