"""One training run, from names to a checkpoint and its card."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import safetensors.torch
import torch

from aigibench import devices, files, names
from aigibench.data import index, order, pixels
from aigibench.data.dataset import Dataset
from aigibench.data.index import content_id
from aigibench.data.selection import select
from aigibench.entries import cards, checkpoints, factories, zoo
from aigibench.entries.detector import Detector
from aigibench.errors import UserError, blaming, validated
from aigibench.hub import file_sha256
from aigibench.progress import bars
from aigibench.randomness import seeded
from aigibench.training.batches import Batches
from aigibench.training.loop import fit
from aigibench.training.recipe import Recipe

log = logging.getLogger(__name__)


def train(
    model: str,
    dataset: str | Path = "starter",
    *,
    data: str | Path | None = None,
    tag: str | None = None,
    crop: int | None = None,
    n: int | None = None,
    scratch: bool = False,
    half: bool = False,
    overwrite: bool = False,
    fake_label: str | None = None,
    skip_broken: bool = False,
    device: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> str:
    """Train a detector of the zoo and return the name that loads it. `settings` are `Recipe`'s."""
    module = factories.zoo_module("detector", model)
    target = devices.choose(device)
    source = Dataset(dataset, data, fake_label)
    name = _name(model, tag, source.name)
    if crop is None:
        crop = source.spec.image_size or _own_size(source)
    blueprint = cards.blueprint(module, crop)
    preprocess = blueprint.preprocess
    defaults = {"batch_size": 128 if (preprocess.scale_to or crop) <= 64 else 32}
    recipe = validated(Recipe, defaults | getattr(module, "RECIPE", {}) | settings, "Bad setting")

    training, held_out = source.for_training()
    if n is not None:
        training, held_out = order.balanced(training)[: max(n, 0)], held_out[: max(n // 4, 2)]
    if len(training["label"].unique()) < 2:
        raise UserError(f"Training needs real and fake images; {source.name} gives only one class.")
    start = None if scratch else getattr(module, "START", None)
    record = recipe.model_dump() | {"half": half, "images": order.digest(training)}
    record["start"] = start["repo"] if start else "scratch"
    card_path = files.cache() / "models" / f"{name}.toml"
    if card_path.exists() and not overwrite:
        old = cards.read(card_path)
        if record.items() <= old.training.items() and old.preprocess == preprocess:
            log.warning("%s is already trained with these settings.", name)
            return name
        raise UserError(f"{name} exists. Choose another --tag, or replace it with --overwrite.")

    validation = select(held_out, len(held_out), preprocess, skip_broken)
    batches = Batches(training, preprocess, recipe.batch_size, skip_broken)
    code = names.find("detector", model).read_bytes()
    key = content_id(repr((record, preprocess, code)).encode())
    state_file = files.cache() / "training" / f"{name}.{key}.pt"

    with seeded(recipe.seed), bars(progress) as shown:
        detector = zoo.build(model, blueprint, name)
        if start:
            _start_from(cards.Weights(**start), detector)
        with blaming(f"{model} cannot take {crop} px crops"), torch.no_grad():
            detector.eval()(torch.zeros(1, 3, crop, crop))

        @torch.no_grad()
        def validate() -> float:
            right = 0
            for group in validation.groups(range(len(validation)), lambda _: recipe.batch_size):
                says_fake = detector(validation.load(group).to(target)).cpu() > 0
                right += int((says_fake == validation.labels(group)).sum())
            return right / len(validation)

        fit(
            detector,
            batches,
            recipe,
            validate=validate,
            state_file=state_file,
            device=target,
            progress=shown,
        )
        state = {
            key: (tensor.half() if half and tensor.ndim > 1 else tensor).cpu().contiguous()
            for key, tensor in checkpoints.own_state(detector.network).items()
        }
        checkpoints.load(detector.network, state, name)
        record |= {"validation_accuracy": validate(), "skipped": len(batches.skipped)}

    weights = card_path.with_suffix(".safetensors")
    with files.atomic(weights) as file:
        safetensors.torch.save_file(state, file)
    with files.atomic(weights.with_suffix(".ids")) as file:  # `eval` leaves these images out
        pq.write_table(training.select(["id"]), file)
    card = cards.Card(
        source="aigibench train",
        licence="not stated",
        training_data=source.name,
        weights=cards.Weights(file=weights.name, sha256=file_sha256(weights)),
        arguments=blueprint.arguments,
        preprocess=preprocess,
        training=record,
    )
    with files.atomic(card_path) as file:
        file.write_text(card.as_toml(), encoding="utf-8")
    state_file.unlink()
    accuracy = 100 * card.training["validation_accuracy"]
    log.info("Saved %s (validation accuracy %.1f%%).", weights, accuracy)
    if batches.skipped:
        log.warning("Skipped %d broken training images.", len(batches.skipped))
    return name


def _own_size(source: Dataset) -> int:
    """224, or the shortest side in a sample of the images if that is less."""
    sample = index.entries(source.for_training()[1][:64])
    found = (result for _, result in pixels.stream(sample, np.asarray))
    return min([224, *(min(r.pixels.shape[:2]) for r in found if isinstance(r, pixels.Decoded))])


def _start_from(weights: cards.Weights, detector: Detector) -> None:
    """Take every tensor but the head's, whose shape differs."""
    state = checkpoints.fetch(weights, way_out="Or pass --scratch to train without it.")
    own = detector.network.state_dict()
    fitting = {key: tensor for key, tensor in state.items() if tensor.shape == own[key].shape}
    detector.network.load_state_dict(fitting, strict=False)


def _name(model: str, tag: str | None, dataset: str) -> str:
    """`MODEL.TAG`. It never hides a checkpoint of the zoo."""
    if tag is not None and not re.fullmatch(r"\w[\w-]*", tag):
        raise UserError(f"A tag holds letters, digits, - and _ only, unlike {tag!r}.")
    name = model + "." + (tag or names.as_tag(dataset))
    if not (files.ZOO / "cards" / f"{name}.toml").exists():
        return name
    if tag:
        raise UserError(f"{name} is a checkpoint of the zoo. Choose another --tag.")
    return f"{name}-mine"
