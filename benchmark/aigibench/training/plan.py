"""What a training run starts from: its images, its untrained model and its settings."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from aigibench import files, names
from aigibench.adapter import survey
from aigibench.adapter.classes import FakeClass
from aigibench.data import index, order, pixels
from aigibench.data.dataset import Dataset
from aigibench.errors import UserError, validated
from aigibench.randomness import seeded
from aigibench.training import initial_model
from aigibench.training.recipe import Recipe


class TrainingPlan(NamedTuple):
    source: Dataset
    training: pa.Table
    held_out: pa.Table
    initial: initial_model.InitialModel
    recipe: Recipe

    def name(self, defense: str, tag: str | None) -> str:
        """`MODEL.TAG`. It never hides a checkpoint of the zoo."""
        if tag is not None and not re.fullmatch(r"\w[\w-]*", tag):
            raise UserError(f"A tag holds letters, digits, - and _ only, unlike {tag!r}.")
        default = self.source.name + (f"-{defense}" if defense != "none" else "")
        name = f"{self.initial.stem}.{tag or names.as_tag(default)}"
        if not (files.ZOO / "cards" / f"{name}.toml").exists():
            return name
        if tag:
            raise UserError(f"{name} is a checkpoint of the zoo. Choose another --tag.")
        return f"{name}-mine"


def plan(
    model: str,
    dataset: str | Path,
    defense: str,
    *,
    data: str | Path | None = None,
    crop: int | None = None,
    n: int | None = None,
    scratch: bool = False,
    fake_class: FakeClass = None,
    returns: Any = None,
    fake_label: str | None = None,
    **settings: Any,
) -> TrainingPlan:
    seed = validated(Recipe, settings, "Bad setting").seed
    source = Dataset(dataset, data, fake_label)
    training, held_out = source.for_training()
    if n is not None:
        training, held_out = order.balanced(training)[: max(n, 0)], held_out[: max(n // 8, 1) * 2]
    if min(len(split["label"].unique()) for split in (training, held_out)) < 2:
        raise UserError(f"Training needs real and fake images; {source.name} gives only one class.")
    crop = source.spec.image_size or _own_size(held_out) if crop is None else crop

    with seeded(seed):
        initial = initial_model.prepare(model, defense, crop, scratch, fake_class)
        rule = initial.blueprint.preprocess
        side = rule.crop or crop
        # For good: the model is this plan's own.
        survey.adapt(initial.detector.eval(), (side, side), torch.device("cpu"), model, returns)
    defaults = {"batch_size": 128 if (rule.scale_to or side) <= 64 else 32}
    recipe = validated(Recipe, defaults | initial.recipe | settings, "Bad setting")
    return TrainingPlan(source, training, held_out, initial, recipe)


def _own_size(images: pa.Table) -> int:
    """224, or the shortest side in a sample of the images if that is less."""
    found = (result for _, result in pixels.stream(index.entries(images[:64]), np.asarray))
    return min([224, *(min(r.pixels.shape[:2]) for r in found if isinstance(r, pixels.Decoded))])
