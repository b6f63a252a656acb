"""Cards: one TOML file per checkpoint, saying where its weights are and what input they expect."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from aigibench import names
from aigibench.data.decode import Preprocess
from aigibench.errors import UserError, read_toml, unknown, validated


class Weights(BaseModel, extra="forbid"):
    file: str  # relative to the card, or to `repo`
    sha256: str | None = None


class Card(BaseModel, extra="forbid"):
    source: str
    licence: str
    training_data: str
    default: bool = False  # used when the dataset has no checkpoint of its own
    notice: str = ""  # shown when the weights meet other images than their dataset's
    weights: Weights
    preprocess: Preprocess
    training: dict[str, Any] = {}


def read(path: Path) -> Card:
    return validated(Card, read_toml(path), path)


def choose(model: str, dataset: str | None, must_match: bool) -> Path:
    """The card for `NAME.TAG`, or the one that `NAME` means on `dataset`."""
    cards = names.available("checkpoint")
    detector, _, tag = model.partition(".")
    if detector not in names.available("detector"):
        raise unknown("model", model, [*names.available("detector"), *cards])
    if tag:
        return names.find("checkpoint", model)
    if f"{model}.{dataset}" in cards:
        return cards[f"{model}.{dataset}"]
    own = {name: path for name, path in cards.items() if name.startswith(f"{model}.")}
    defaults = [path for path in own.values() if read(path).default]
    if defaults and not must_match:
        return defaults[0]
    others = f" Or name other weights: {', '.join(own)}." if own else ""
    raise UserError(
        f"{model} has no weights for {dataset or 'these images'}. Train them with "
        f"`aigibench train --model {model} --dataset {dataset or 'PATH'}`.{others}"
    )
