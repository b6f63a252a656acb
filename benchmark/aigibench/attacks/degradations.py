"""What happens to an image when it is edited or shared. Each starts from and ends in 8-bit values,
and keeps the image's size, so that every detector can take the result."""

import io
import os
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor

from aigibench.attacks.base import Attack, AttackContext, unbounded
from aigibench.columns import CLEAN
from aigibench.wrappers.batch import Batch

_THREADED_FROM_PIXELS = 128 * 128


def _saved(image: Image.Image, kind: str, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), kind, quality=quality)
    return Image.open(file)


def _shrunk(image: Image.Image, percent: int) -> Image.Image:
    width, height = (max(1, round(side * percent / 100)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    return _saved(image, "JPEG", quality)


def webp(image: Image.Image, quality: int) -> Image.Image:
    return _saved(image, "WEBP", quality)


def blur(image: Image.Image, sigma: int) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(sigma))


def scale(image: Image.Image, percent: int) -> Image.Image:
    return _shrunk(image, percent).resize(image.size, Image.Resampling.BICUBIC)


def crop(image: Image.Image, percent: int) -> Image.Image:
    """So much of each side is kept, about the centre."""
    left, top = (side * (100 - percent) // 200 for side in image.size)
    kept = image.crop((left, top, image.width - left, image.height - top))
    return kept.resize(image.size, Image.Resampling.BICUBIC)


def noise(image: Image.Image, sigma: int) -> Image.Image:
    """Gaussian, in 8-bit levels. The image itself is the seed."""
    pixels = np.asarray(image)
    draws = np.random.default_rng(zlib.crc32(pixels.data)).standard_normal(pixels.shape, np.float32)
    return Image.fromarray((sigma * draws + pixels).round().clip(0, 255).astype(np.uint8))


def social(image: Image.Image, quality: int) -> Image.Image:
    """Shrunk, sharpened and compressed on upload, and then shown at its old size."""
    uploaded = jpeg(_shrunk(image, 75).filter(ImageFilter.UnsharpMask(1, 50, 0)), quality)
    return uploaded.resize(image.size, Image.Resampling.BICUBIC)


_KINDS = {f.__name__: f for f in (jpeg, webp, blur, scale, crop, noise, social)}


def degrade(pixels: Tensor, changes: Sequence[tuple[str, int]]) -> Iterator[Tensor]:
    """Files `(N,3,H,W)` after each of these changes, which are a kind and a level."""
    arrays = pixels.permute(0, 2, 3, 1).contiguous().numpy()

    def changed(change: tuple[str, int]) -> Tensor:
        kind, level = _KINDS[change[0]], change[1]
        images = [np.asarray(kind(Image.fromarray(array), level)) for array in arrays]
        return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)

    if pixels[0, 0].numel() < _THREADED_FROM_PIXELS:
        yield from map(changed, changes)
    else:
        with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
            yield from pool.map(changed, changes)


def after(attack: Attack, kind: str, level: int) -> Attack:
    """The column `ATTACK+KIND-LEVEL`. The attacker does not know of the degradation.

    Clean images are changed as whole files. An attack's images are those of the detector.
    """

    def run(context: AttackContext, batch: Batch, settings: object) -> Tensor:
        if attack.name == CLEAN:
            points = context.on_files(
                batch, lambda files: files.read(next(degrade(files.pixels, [(kind, level)])), None)
            )
        else:
            (pixels,) = degrade(
                (255 * context.run(attack, batch)).round().byte().cpu(), [(kind, level)]
            )
            points = (pixels.contiguous() / 255).to(batch.x.device)
        batch.credit(name)
        return points

    name = f"{attack.name}+{kind}-{level}"
    return Attack(
        name=name,
        knows=attack.knows,
        needs=attack.needs,
        run=run,
        bound=unbounded,
        parts=lambda context: [attack],
    )
