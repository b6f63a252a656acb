"""One training run, from names to a checkpoint and its card."""

import logging
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import tomli_w
import torch

from aigibench import devices, files, names
from aigibench.data import order
from aigibench.data.dataset import Dataset
from aigibench.data.decode import Preprocess
from aigibench.data.index import content_id
from aigibench.data.selection import select
from aigibench.entries import cards, factories
from aigibench.entries.detectors import Detector
from aigibench.errors import UserError, validated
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
    recipe = validated(Recipe, settings, "Bad training setting")
    target = devices.choose(device)
    source = Dataset(dataset, data, fake_label)
    name = _name(model, tag, source.name)
    preprocess = validated(Preprocess, {"crop": crop or source.spec.image_size or 224}, "--crop")

    training, held_out = source.for_training()
    if len(training["label"].unique()) < 2:
        raise UserError(f"Training needs real and fake images; {source.name} has only one class.")
    record = recipe.model_dump() | {"half": half, "images": order.digest(training)}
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
        detector = Detector(module.build(), name, preprocess, model)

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
            for key, tensor in detector.network.state_dict().items()
        }
        detector.network.load_state_dict(state)
        record |= {"validation_accuracy": validate(), "skipped": len(batches.skipped)}

    weights = card_path.with_suffix(".safetensors")
    with files.atomic(weights) as scratch:
        safetensors.torch.save_file(state, scratch)
    card = cards.Card(
        source="aigibench train",
        licence="not stated",
        training_data=source.name,
        weights=cards.Weights(file=weights.name, sha256=file_sha256(weights)),
        preprocess=preprocess,
        training=record,
    )
    with files.atomic(card_path) as scratch:
        scratch.write_text(tomli_w.dumps(card.model_dump(exclude_defaults=True)), encoding="utf-8")
    state_file.unlink()
    accuracy = 100 * card.training["validation_accuracy"]
    log.info("Saved %s (validation accuracy %.1f%%).", weights, accuracy)
    if batches.skipped:
        log.warning("Skipped %d broken training images.", len(batches.skipped))
    return name


def _name(model: str, tag: str | None, dataset: str) -> str:
    """`MODEL.TAG`. It never hides a checkpoint of the zoo."""
    if tag is not None and not re.fullmatch(r"\w[\w-]*", tag):
        raise UserError(f"A tag holds letters, digits, - and _ only, unlike {tag!r}.")
    name = model + "." + (tag or re.sub(r"[^\w-]+", "-", dataset))
    if not (files.ZOO / "cards" / f"{name}.toml").exists():
        return name
    if tag:
        raise UserError(f"{name} is a checkpoint of the zoo. Choose another --tag.")
    return f"{name}-mine"
