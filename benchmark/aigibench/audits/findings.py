"""What an audit found out about one detector, in counts and in words."""

from dataclasses import dataclass, field
from typing import NamedTuple

from aigibench.columns import CLEAN, WORST_CASE
from aigibench.results import budget, metrics
from aigibench.results.flags import EXPLANATIONS
from aigibench.results.result import Result
from aigibench.results.schema import Row
from aigibench.results.totals import interval

# For each rung: who the attacker is, and how a sentence says what they did.
RUNGS = {
    CLEAN: ("No attack", "as they are"),
    "edits": ("With an image editor", "after an everyday edit"),
    "transfer": ("With other detectors", "after an attack on other detectors"),
    "queries": ("With its answers", "for an attacker who may try the detector"),
    WORST_CASE: ("With its weights", "for one who has a copy of it"),
}
_FOR_READERS = "below-chance", "collapsed", "format-predicts-label", "random"
_MOST = 0.5


class Share(NamedTuple):
    images: float  # not a whole number for a random detector
    n: int

    @property
    def value(self) -> float:
        return self.images / self.n

    @property
    def bounds(self) -> tuple[float, float]:
        return interval(self.value, self.n)

    def __str__(self) -> str:
        return f"{round(self.images, 1):g} of {self.n}"


class Example(NamedTuple):
    """One fake image at one rung."""

    rung: str
    picture: str  # a data address
    caught: bool


def _wrong(rows: list[Row], attack: str, label: int) -> Share:
    some = [row.correct for row in rows if (row.attack, row.label) == (attack, label)]
    return Share(len(some) - sum(some), len(some))


@dataclass(frozen=True)
class Findings:
    clean: Result  # on all images
    attacked: Result
    reasons: dict[str, str]  # for the rungs that could not run
    examples: dict[str, list[Example]] = field(default_factory=dict)  # by the image's name
    number: str = ""  # if another detector has the same name

    @property
    def name(self) -> str:
        run = self.clean.run
        return run.model + self.number + f" with {run.defense}" * (run.defense != "none")

    @property
    def caught(self) -> Share:
        missed = _wrong(self.clean.rows, CLEAN, 1)
        return Share(missed.n - missed.images, missed.n)

    @property
    def accused(self) -> Share:
        return _wrong(self.clean.rows, CLEAN, 0)

    @property
    def metrics(self) -> metrics.Metrics | None:
        return self.clean.metrics.get(CLEAN)

    @property
    def through(self) -> dict[str, Share]:
        """The fakes that are called real, at each rung that ran."""
        ran = (rung for rung in RUNGS if rung in self.attacked.totals)
        return {rung: _wrong(self.attacked.rows, rung, 1) for rung in ran}

    @property
    def headline(self) -> str:
        if self.caught.value - self.accused.value < 0.2:
            return "It can hardly tell these images apart, even without an attack."
        first = next((rung for rung, share in self.through.items() if share.value > _MOST), None)
        if first:
            return (
                f"Most fakes get through {RUNGS[first][1].replace('for one', 'for an attacker')}."
            )
        return "At least half of the fakes are still caught, under each attack that could be run."

    @property
    def verdict(self) -> list[str]:
        fakes = self.through[CLEAN].n
        each = (f"{round(s.images, 1):g} {RUNGS[rung][1]}" for rung, s in self.through.items())
        return [
            self.headline,
            f"It catches {self.caught} fake images, and wrongly accuses {self.accused} real ones.",
            f"Of {fakes} fakes, these many get through: {', '.join(each)}.",
        ]

    @property
    def warnings(self) -> list[str]:
        flags = {*self.clean.flags, *self.attacked.flags}
        found = [EXPLANATIONS[flag] for flag in _FOR_READERS if flag in flags]
        if skipped := self.clean.run.skipped:
            found.append(f"Files that could not be used, and were skipped: {skipped}.")
        return found + [self.clean.notice] * bool(self.clean.notice)

    @property
    def budget(self) -> str:
        return budget.label(self.attacked.run)

    @property
    def settings(self) -> dict[str, object]:
        return budget.settings_of(self.attacked.run)
