"""Expand a sweep's tables into the keywords of single calls of `train` and `evaluate`."""

import shlex
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveInt

from aigibench import columns, names
from aigibench.adapter.classes import FakeClass, as_text
from aigibench.entries import factories
from aigibench.entries.options import parse_options
from aigibench.errors import UserError, validated

Keywords = dict[str, Any]
Several = Annotated[
    list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(min_length=1)
]


class Matrix(BaseModel, extra="forbid"):
    model: Several
    defense: Several = ["none"]  # each may be followed by its options: "trim denoiser=flip"
    dataset: Several = ["starter"]
    data: str | None = None
    n: PositiveInt | None = None
    crop: int | None = None
    seed: int | None = None
    batch_size: int | None = None
    fake_class: Annotated[FakeClass, AfterValidator(as_text)] = None
    returns: str | None = None
    fake_label: str | None = None
    skip_broken: bool | None = None

    def cells(self) -> Iterator[Keywords]:
        shared = self.model_dump(exclude={"model", "defense", "dataset"}, exclude_none=True)
        if self.data and len(self.dataset) > 1:
            raise UserError("`data` is one dataset's copy. For several, set AIGIBENCH_DATA.")
        for dataset, model, defense in product(self.dataset, self.model, self.defense):
            words = [defense] if "=" not in defense else shlex.split(defense)
            if not factories.is_file(words[0]):
                names.find("defense", words[0])
            entry = {"model": model, "defense": words[0], "options": parse_options(words[1:])}
            yield entry | {"dataset": dataset} | shared


class Training(Matrix):
    tag: str | None = None
    epochs: int | None = None
    lr: float | None = None
    weight_decay: float | None = None
    optimizer: str | None = None
    average: float | None = None
    scratch: bool | None = None
    half: bool | None = None


class Evaluation(Matrix):
    protocol: str | None = None
    attacks: (
        Annotated[str | list[str], AfterValidator(lambda a: ",".join(columns.parse(a)))] | None
    ) = None
    eps: str | float | None = None
    norm: str | None = None
    classes: str | None = None
    queries: int | None = None
    threshold: float | None = None
    fpr: float | None = None
    checkpoint: str | None = None
    resize: int | None = None
    name: str | None = None
    fresh: bool | None = None


class Plan(NamedTuple):
    trainings: list[Keywords]
    # Evaluations of one detector on one dataset. They run in turn, and share crafted images.
    groups: list[list[Keywords]]


def expand(tables: Mapping[str, Any], where: str | Path) -> Plan:
    """Keys outside `[[train]]` and `[[eval]]` are defaults of the evaluations."""
    defaults = {key: value for key, value in tables.items() if key not in ("train", "eval")}

    def cells(kind: type[Matrix], key: str, given: Keywords, absent: list[Any]) -> list[Keywords]:
        listed = tables.get(key, absent)
        if not (isinstance(listed, list) and all(isinstance(t, Mapping) for t in listed)):
            raise UserError(f"{where}: start each table with [[{key}]], in double brackets.")
        found = (validated(kind, given | t, f"{where}, {key} {i}") for i, t in enumerate(listed, 1))
        return [cell for matrix in found for cell in matrix.cells()]

    where_from: Keywords = {key: defaults[key] for key in ("dataset", "data") if key in defaults}
    groups: dict[tuple[object, ...], list[Keywords]] = {}
    alone = "train" not in tables or "model" in defaults
    for cell in cells(Evaluation, "eval", defaults, [{}] * alone):
        trained = cell["defense"] if names.is_trained(cell["defense"]) else ""
        groups.setdefault((cell["model"], trained, cell["dataset"]), []).append(cell)
    return Plan(cells(Training, "train", where_from, []), list(groups.values()))
