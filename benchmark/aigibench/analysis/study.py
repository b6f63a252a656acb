"""What an analysis was asked about, and the ways in which it can look at that."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from aigibench import columns
from aigibench.engine.job import Job
from aigibench.engine.preparation import prepare
from aigibench.engine.unit import Unit
from aigibench.errors import UserError
from aigibench.evaluation import evaluate
from aigibench.progress import bars
from aigibench.results.result import Result
from aigibench.results.schema import Run, Total

Record = dict[str, Any]


class Sample(NamedTuple):
    """Some images under one attack."""

    attack: str
    unit: Unit
    points: Tensor

    def records(self, job: Job, **values: Tensor) -> list[Record]:
        lists = {name: column.tolist() for name, column in values.items()}
        return [
            about(job.run)
            | {"attack": self.attack, "position": position, "label": entry.label}
            | {name: column[i] for name, column in lists.items()}
            for i, (position, entry) in enumerate(
                zip(self.unit.positions, self.unit.entries, strict=True)
            )
        ]


def about(run: Run) -> Record:
    return {key: getattr(run, key) for key in ("run_id", "model", "defense", "dataset", "eps")}


def accuracy(run: Run, total: Total) -> Record:
    kept = ("attack", "n", "accuracy", "low", "high", "real", "fake")
    return about(run) | {key: getattr(total, key) for key in kept}


@dataclass
class Study:
    models: list[str | nn.Module]
    attacks: tuple[str, ...]  # `clean` comes first
    settings: dict[str, Any]  # keywords of `evaluate`
    own: dict[str, Any]  # the arguments in the analysis's `TAKES`
    results: Path
    progress: bool

    def job(self, model: str | nn.Module, **changes: Any) -> Job:
        return prepare(model, **self.settings | changes)

    def evaluate(self, model: str | nn.Module, **changes: Any) -> Result:
        """The run is stored like any other, so it resumes and is never repeated."""
        usual: Record = {
            "attacks": self.attacks,
            "results": self.results,
            "progress": self.progress,
        }
        return evaluate(model, **self.settings | usual | changes)

    def samples(self, job: Job) -> Iterator[Sample]:
        if columns.WORST_CASE in self.attacks:
            raise UserError(
                "worst_case has no images of its own. Name an attack, such as adaptive."
            )
        with bars(self.progress) as shown:
            task = shown.add_task(job.run.model, total=job.images.n * len(self.attacks))
            for unit in job.units(self.attacks):
                for attack in self.attacks:
                    points, _ = unit.candidates(attack, torch.arange(len(unit.positions)))
                    yield Sample(attack, unit, points)
                    shown.advance(task, len(points))
