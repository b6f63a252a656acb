"""What happens to an image when it is shared. Each starts from and ends in 8-bit values."""

import io

import numpy as np
from PIL import Image, ImageFilter
from torch import Tensor

from aigibench.attacks.base import Attack, AttackContext, unbounded
from aigibench.data.selection import as_tensor
from aigibench.wrappers.batch import Batch


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def blur(image: Image.Image, sigma: int) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(sigma))


def degrade(x: Tensor, kind: str, level: int) -> Tensor:
    change = {"jpeg": jpeg, "blur": blur}[kind]
    images = map(Image.fromarray, (x * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy())
    return as_tensor([np.asarray(change(image, level)) for image in images]).to(x.device)


def after(attack: Attack, kind: str, level: int) -> Attack:
    """The column `ATTACK+KIND-LEVEL`. The attacker does not know of the degradation."""

    def run(context: AttackContext, batch: Batch, settings: object) -> Tensor:
        points = degrade(context.run(attack, batch), kind, level)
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
