"""One training run, from names to a checkpoint and its card."""

import logging
from pathlib import Path
from typing import Any

import pyarrow as pa
import safetensors.torch
import torch

from aigibench import devices, files
from aigibench.data import order
from aigibench.data.index import content_id
from aigibench.data.selection import select
from aigibench.entries import cards, checkpoints, defenses, factories, fingerprint, training_record
from aigibench.entries.detector import Detector
from aigibench.errors import UserError, check_keywords
from aigibench.hub import file_sha256
from aigibench.progress import bars
from aigibench.randomness import seeded
from aigibench.results.origin import command
from aigibench.training import validation
from aigibench.training.batches import Batches
from aigibench.training.loop import fit
from aigibench.training.plan import plan
from aigibench.training.recipe import Recipe

log = logging.getLogger(__name__)


def train(
    model: str,
    dataset: str | Path = "starter",
    *,
    defense: str = "none",
    options: dict[str, Any] | None = None,
    tag: str | None = None,
    half: bool = False,
    overwrite: bool = False,
    skip_broken: bool = False,
    device: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> str:
    """Train a detector. The keywords are the flags of `aigibench train`.

    Returns the name that loads it or, for a model outside the zoo, the path of its weights.
    """
    check_keywords(settings.keys() - Recipe.model_fields.keys(), train, plan)
    options = options or {}
    loss_of, eps = (
        defenses.training_loss(defense, options),
        validation.validation_eps(defense, options),
    )
    target = devices.choose(device)
    planned = plan(model, dataset, defense, **settings)
    source, training, held_out, initial, recipe = planned

    with devices.current(target), seeded(recipe.seed), bars(progress) as shown:
        detector, rule = initial.detector, initial.blueprint.preprocess
        name = planned.name(defense, tag)
        weights = initial.folder / f"{name}.safetensors"
        result = name if detector.architecture else str(weights)
        card = cards.Card(
            source="aigibench train",
            licence=f"as its training data: {source.spec.licence}"
            if not source.is_own
            else "not stated",
            training_data=source.name,
            defense=defenses.with_options(defense, options) if defense != "none" else "",
            weights=cards.Weights(file=weights.name),
            training=recipe.model_dump()
            | {"half": half, "start": initial.start, "images": order.digest(training)},
            **dict(initial.blueprint),
        )
        card.training |= _code(detector, defense)
        key = content_id(card.as_toml().encode())[:16]
        if weights.with_suffix(".toml").exists() and not overwrite:
            if not _is_trained_as(cards.read(weights.with_suffix(".toml")), card):
                raise UserError(f"{name} exists. Choose another --tag, or pass --overwrite.")
            log.warning("%s is already trained with these settings.", name)
            return result

        images = select(held_out, len(held_out), rule, skip_broken)
        watch = validation.Validation(detector, images, recipe.batch_size, target, eps)
        batches = Batches(training, rule, recipe.batch_size, skip_broken)
        state_file = files.cache() / "training" / f"{name}.{key}.pt"
        fit(
            detector,
            batches,
            recipe,
            loss_of=loss_of,
            after_epoch=watch.report,
            state_file=state_file,
            device=target,
            progress=shown,
        )
        state = {
            key: (tensor.half() if half and tensor.ndim > 1 else tensor).cpu().contiguous().clone()
            for key, tensor in checkpoints.own_state(detector.weighted).items()
        }
        checkpoints.load(detector.weighted, state, name)
        card.training |= (watch.last if watch.last and not half else watch.measure()) | {
            "skipped": len(batches.skipped)
        }

    typed: dict[str, Any] = {
        "model": factories.display_name(model),
        "defense": defense,
        "options": options,
    }
    typed |= {"dataset": source.name, "tag": tag, "half": half, "skip_broken": skip_broken}
    card.training["command"] = command(
        "train", typed | settings | {"data": None, "fake_class": detector.fake_class}
    )

    _save(state, card, training, weights)
    state_file.unlink()
    return result


def _code(detector: Detector, defense: str) -> dict[str, str]:
    """The zoo's code goes by its versions, of which only those above 1 are written down."""
    versions = [v for v in (detector.version, factories.versioned("defense", defense)) if "@" in v]
    found = {"versions": " ".join(version for version in versions if not version.endswith("@1"))}
    if not detector.architecture:
        found["code"] = fingerprint.code(detector.network) + fingerprint.weights(detector)[:16]
    return {key: value for key, value in found.items() if value}


def _is_trained_as(stored: cards.Card, planned: cards.Card) -> bool:
    settings = {*planned.training, "optimizer", "average", "versions"}
    apart = {"weights", "training"}
    same = all(stored.training.get(key) == planned.training.get(key) for key in settings)
    return same and stored.model_dump(exclude=apart) == planned.model_dump(exclude=apart)


def _save(state: dict[str, torch.Tensor], card: cards.Card, seen: pa.Table, path: Path) -> None:
    record = training_record.Record.of(seen["id"], card.blueprint())
    with files.atomic(path) as file:
        safetensors.torch.save_file(state, file, {training_record.KEY: record.model_dump_json()})
    path.with_suffix(".ids").unlink(missing_ok=True)  # of weights that these replace
    card.weights.sha256 = file_sha256(path)
    with files.atomic(path.with_suffix(".toml")) as file:
        file.write_text(card.as_toml(), encoding="utf-8")
    log.info(
        "Saved %s (validation accuracy %.1f%%).", path, 100 * card.training["validation_accuracy"]
    )
