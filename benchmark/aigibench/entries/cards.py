"""Cards: one TOML file per checkpoint, saying where its weights are and what input they expect."""

import inspect
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import tomli_w
from pydantic import BaseModel, Field, model_validator

from aigibench import names
from aigibench.data.decode import Preprocess
from aigibench.errors import UserError, read_toml, validated
from aigibench.github import Repository
from aigibench.results.origin import Origin

# The card's name in a repository that `aigibench push` wrote.
ON_HUB = "aigibench.toml"


class Weights(BaseModel, extra="forbid"):
    file: str  # in `repo` or `github`, or else at `url`, or else beside the card
    repo: str | None = None  # on the Hub
    github: Repository | None = None
    revision: str | None = None
    sha256: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$")
    url: str | None = None  # where the authors publish it
    prefix: str = ""  # put before the file's keys

    @model_validator(mode="after")
    def _pinned(self) -> "Weights":
        if self.github and not (self.sha256 and re.fullmatch(r"[0-9a-f]{40}", self.revision or "")):
            raise ValueError("a file on GitHub needs its sha256, and a full commit id as revision")
        return self

    @property
    def downloads(self) -> bool:
        return bool(self.repo or self.github)


class Blueprint(BaseModel, extra="forbid"):
    """How to build a detector and feed it, whatever its weights."""

    arguments: dict[str, int] = {}  # of its `build`
    backbone: Weights | None = None  # instead of its own frozen one
    preprocess: Preprocess = Preprocess()

    def blueprint(self) -> "Blueprint":
        """Without the rest of a card."""
        return Blueprint(**{key: getattr(self, key) for key in Blueprint.model_fields})


class Card(Blueprint):
    detector: str | None = None  # if the card's file name does not start with it
    source: str
    licence: str
    training_data: str
    defense: str = ""  # the training-time defense, with its options
    default: bool = False  # what the detector's bare name means
    notice: str = ""  # shown when the weights meet other images than their dataset's
    weights: Weights
    training: dict[str, Any] = {}

    def origin(self, in_zoo: bool) -> Origin:
        kind = "download" if self.weights.downloads else "authors" if self.weights.url else "ship"
        command = self.training.get("command", "")
        return Origin({}, kind if in_zoo else "recipe", self.source, self.licence, command)

    def as_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_defaults=True))


def names_defense(recorded: str, defense: str) -> bool:
    """Whether a card's `defense` is this one, with whatever options."""
    return recorded.partition(" ")[0] == defense


def read(path: Path) -> Card:
    return validated(Card, read_toml(path), path)


def blueprint(detector: ModuleType, crop: int | None) -> Blueprint:
    """For weights that are trained on crops of this size."""
    needed = getattr(detector, "INPUT_SIZE", None)
    crop = needed if crop is None else crop
    fields = {"crop": crop, "scale_to": needed if needed != crop else None}
    sized = crop and "size" in inspect.signature(detector.build).parameters
    preprocess = validated(Preprocess, fields, "--crop")
    return Blueprint(arguments={"size": crop} if crop and sized else {}, preprocess=preprocess)


def of(detector: str) -> dict[str, Path]:
    cards = names.available("checkpoint")
    return {name: path for name, path in cards.items() if name.startswith(f"{detector}.")}


def default(detector: str) -> Path | None:
    return next((path for path in of(detector).values() if read(path).default), None)


class Untrained(UserError):
    """Weights that have to be trained first."""


def missing(detector: str, dataset: str | None, defense: str = "") -> Untrained:
    dataset = dataset if dataset in names.available("dataset") else "PATH"
    command = f"aigibench train --model {detector} --dataset {dataset}"
    if defense:
        command += f" --defense {defense}"
    others = f" Or name others: {', '.join(of(detector))}." if of(detector) and not defense else ""
    what = f"{detector} with {defense}" if defense else detector
    return Untrained(f"{what} has no weights for these images. Train them: `{command}`.{others}")
