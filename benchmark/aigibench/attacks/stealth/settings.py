"""The settings of StealthDiffusion."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import NonNegativeFloat, PlainSerializer, PositiveFloat, PositiveInt

from aigibench.attacks.base import Settings, Steps
from aigibench.attacks.pgd import SmallPgd
from aigibench.hub import file_sha256


@cache
def _digest(path: Path, size: int, changed: int) -> str:
    return file_sha256(path)


def public_name(model: str) -> str:
    """A Hub id as it is. A folder goes by its content, so that other weights are another run."""
    if not (folder := Path(model)).is_dir():
        return model
    paths = [p for p in sorted(folder.rglob("*")) if p.is_file()]
    digests = (_digest(p.resolve(), p.stat().st_size, p.stat().st_mtime_ns) for p in paths)
    return f"{folder.resolve().name}@{hashlib.sha256(''.join(digests).encode()).hexdigest()[:16]}"


ModelName = Annotated[str, PlainSerializer(public_name)]


class ControlTraining(Settings):
    images: PositiveInt
    epochs: PositiveInt
    batch_size: PositiveInt
    lr: PositiveFloat
    frequency: NonNegativeFloat  # the weights of two of its losses
    prototype: NonNegativeFloat


class Stealth(Steps):
    model: ModelName  # a Stable Diffusion pipeline: OWNER/REPO[@REVISION], or a folder
    vae: ModelName  # the autoencoder of `sdiff-vae`
    pgd: SmallPgd
    schedule: PositiveInt  # DDIM steps in all
    depth: PositiveInt  # how many of them are inverted
    lr: PositiveFloat
    control: ControlTraining
