"""Control-VAE: skip connections that put an image's fine detail back into the frozen decoder."""

import copy
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn

from aigibench.attacks.stealth.latents import Autoencoder


def features(encoder: Any, x: Tensor) -> list[Tensor]:
    """After the input convolution, each down block but the last two, and the middle block."""
    found = [encoder.conv_in(x)]
    for block in encoder.down_blocks:
        found.append(block(found[-1]))
    return [*found[:-2], encoder.mid_block(found[-1])]


class Control(nn.Module):
    def __init__(self, latents: Autoencoder) -> None:
        super().__init__()
        self.latents = latents
        self.encoder = copy.deepcopy(latents.vae.encoder).requires_grad_()
        widths, decoder = latents.vae.config.block_out_channels, latents.vae.decoder
        # Each feature joins the decoder where that has its resolution.
        self.places = [decoder.up_blocks[-1], *decoder.up_blocks[:-2][::-1], decoder.mid_block]
        inputs = [widths[0], *widths[:-2], widths[-1]]
        outputs = [widths[0], *widths[2:], widths[-1]]
        self.skips = nn.ModuleList(
            nn.Conv2d(a, b, 3, padding=1) for a, b in zip(inputs, outputs, strict=True)
        )
        for parameter in self.skips.parameters():
            nn.init.zeros_(parameter)

    def forward(self, latents: Tensor, guide: Tensor) -> Tensor:
        def add(skip: Tensor, block: nn.Module, inputs: object, output: Tensor) -> Tensor:
            return output + skip

        found = features(self.encoder, self.latents.padded(guide))
        with ExitStack() as hooks:
            for place, skip, feature in zip(self.places, self.skips, found, strict=True):
                hooks.enter_context(place.register_forward_hook(partial(add, skip(feature))))
            return self.latents.decode(latents, guide)
