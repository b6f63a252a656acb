"""What an attack declares, and what it is given."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, BeforeValidator, PositiveInt
from torch import Tensor

from aigibench.attacks.whole_files import Files
from aigibench.data.selection import Selection
from aigibench.threat_model import ThreatModel, parse_eps
from aigibench.wrappers.batch import Batch
from aigibench.wrappers.models import Models

Eps = Annotated[float, BeforeValidator(parse_eps)]


class Settings(BaseModel, extra="forbid", allow_inf_nan=False):
    """An attack's table in a protocol file. A field with a default may be left out there."""


class Steps(Settings):
    steps: PositiveInt


class AttackContext(Protocol):
    threat: ThreatModel  # for the images at hand
    models: Models
    seed: int
    draws: int  # for each answer of a random defense
    reals: Callable[[int], Selection]  # up to so many of the dataset's real images
    resources: dict[str, Any]  # for what `set_up` loads

    def settings(self, attack: "Attack | str") -> Any:
        """Those that the protocol gives it, or that table of them."""

    def run(self, attack: "Attack", batch: Batch) -> Tensor:
        """Another attack's candidates. Its queries are added to the batch's."""

    def sized_for(self, batch: Batch) -> AbstractContextManager[None]:
        """Within this, `threat` is for images of that batch's size."""

    def on_files(self, batch: Batch, craft: Callable[[Files], Tensor]) -> Tensor:
        """The candidates that `craft` makes from the images' whole files, size by size."""

    def file_shapes(self) -> set[tuple[int, int]]:
        """The heights and widths of the run's files."""

    def judged(self, batch: Batch, points: Tensor) -> tuple[Tensor, Tensor]:
        """On the CPU: how often the real defense is right on each point, and its mean margin, in
        the draws that pick candidates."""


def unbounded(threat: ThreatModel, settings: object) -> None:
    """The `bound` of an attack that may leave the ball."""


@dataclass(frozen=True, kw_only=True)
class Attack:
    """`name`, `summary`, `knows`, `place` and `keeps_scores` are written as literals, because
    `columns` reads them without running the file. One without a `summary` is part of a column."""

    name: str
    summary: str = ""
    # An attack that knows the detector alone is replayed: every defense is shown the same images.
    # One that knows only what is public has neither the detector's weights nor the defense's code.
    knows: Literal["public", "detector", "defense"]
    needs: Literal["gradient", "score", "label"]
    run: Callable[[AttackContext, Batch, Any], Tensor]  # one candidate for each image
    place: int = 100  # among the columns of a table
    settings: type[Settings] = Settings
    table: str = ""  # of its settings in a protocol file, if that is not its name
    other_tables: Mapping[str, type[Settings]] = field(default_factory=dict)
    bound: Callable[[ThreatModel, Any], ThreatModel | None] = lambda threat, settings: threat
    max_queries: Callable[[Any], int] = lambda settings: 0  # per image; paces bars and estimates
    calls_entry: bool = True  # or else those queries go to other models
    keeps_scores: bool = False  # it goes on past the boundary, so AUC and AP mean something
    stops_early: bool = False  # at an image's first wrong answer
    # Those that `run` calls through the context, in turn. An attack with parts has no cost itself.
    parts: Callable[[AttackContext], Iterable["Attack"]] | None = None
    set_up: Callable[[AttackContext, Any], None] | None = None  # loads models before any long work
