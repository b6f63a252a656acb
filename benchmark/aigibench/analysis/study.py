"""What an analysis was asked about, and the ways in which it can look at that."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from aigibench import columns
from aigibench.attacks import registry
from aigibench.engine.executor import start
from aigibench.engine.prepare import Evaluation, prepare
from aigibench.errors import UserError
from aigibench.evaluation import evaluate
from aigibench.progress import bars
from aigibench.results.result import Result
from aigibench.results.schema import Run, Total
from aigibench.wrappers.batch import Batch

Record = dict[str, Any]


class Sample(NamedTuple):
    """Some images under one attack."""

    run: Run
    attack: str
    batch: Batch
    points: Tensor

    def records(self, **values: Tensor) -> list[Record]:
        lists = {name: column.tolist() for name, column in values.items()}
        images = zip(self.batch.positions, self.batch.fake.long().tolist(), strict=True)
        return [
            about(self.run)
            | {"attack": self.attack, "position": position, "label": label}
            | {name: column[i] for name, column in lists.items()}
            for i, (position, label) in enumerate(images)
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
    _named: dict[str, list[object]] = field(default_factory=dict)

    def _labelled(self, run: Run, model: object) -> Run:
        """Two models of one name, such as two folders' `factory.py:build`, get a number."""
        same = self._named.setdefault(run.model, [])
        if model not in same:
            same.append(model)
        number = same.index(model) + 1
        return run._replace(model=f"{run.model} #{number}") if number > 1 else run

    def prepare(self, model: str | nn.Module, **changes: Any) -> Evaluation:
        evaluation = prepare(model, **self.settings | changes)
        return replace(evaluation, run=self._labelled(evaluation.run, model))

    def evaluate(self, model: str | nn.Module, **changes: Any) -> Result:
        """The run is stored like any other, so it resumes and is never repeated."""
        usual: Record = {
            "attacks": self.attacks,
            "results": self.results,
            "progress": self.progress,
        }
        result = evaluate(model, **self.settings | usual | changes)
        return replace(result, run=self._labelled(result.run, model))

    def samples(self, evaluation: Evaluation) -> Iterator[Sample]:
        """The modules are ready to be called while this runs."""
        if columns.WORST_CASE in self.attacks:
            raise UserError(
                "worst_case has no images of its own. Name an attack, such as adaptive."
            )
        with bars(self.progress) as shown, start(evaluation) as executor:
            executor.set_up(self.attacks)
            task = shown.add_task(
                evaluation.run.model, total=evaluation.images.n * len(self.attacks)
            )
            for batch in executor.batches(range(evaluation.images.n)):
                for attack in map(registry.get, self.attacks):
                    if executor.lacks_gradient(attack):
                        raise UserError(f"{evaluation.run.model} gives {attack.name} no gradient.")
                    points = (
                        executor.run(attack, batch.afresh()) if executor.threat.eps else batch.x
                    )
                    yield Sample(executor.description, attack.name, batch, points)
                    shown.advance(task, len(points))
