"""Work through the images, skipping what is stored and saving as it goes."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from rich.progress import Progress, TaskID

from aigibench.attacks import registry
from aigibench.attacks.base import Attack
from aigibench.engine.executor import Executor
from aigibench.results import ranking
from aigibench.results.image_export import ImageExport
from aigibench.results.schema import Row
from aigibench.results.store import Store

log = logging.getLogger(__name__)


def run(
    executor: Executor,
    wanted: Mapping[str, Sequence[int]],
    store: Store,
    export: ImageExport | None,
    progress: Progress,
) -> None:
    """`wanted` gives the positions that each column should cover."""
    earlier = {(row.position, row.attack): row for row in store.rows()}
    known: dict[int, dict[str, Row]] = defaultdict(dict)
    for row in earlier.values():
        if not export or export.has(row):  # a candidate that it lacks must be found again
            known[row.position][row.attack] = row

    def pending(column: str, among: Sequence[int]) -> list[int]:
        return [p for p in among if p in wanted[column] and ranking.next_attack(column, known[p])]

    def save(rows: list[Row], points: torch.Tensor) -> None:
        executor.models.defense.checked.check_unchanged()
        if export:
            export.add(rows, points.cpu().numpy())
        if new := [row for row in rows if (row.position, row.attack) not in earlier]:
            store.add(new)
        for row in rows:
            known[row.position][row.attack] = row
            if earlier.get((row.position, row.attack), row).correct != row.correct:
                message = "Image %d under %s now has another verdict than its stored one."
                log.warning(message, row.position, row.attack)

    def show(
        task: TaskID, column: str, before: float, images: int, search: Attack, share: float
    ) -> None:
        """Within a suite, nobody knows how many searches an image will need."""
        if search.name == column:
            progress.update(task, completed=before + images * share)
        else:
            progress.update(task, description=f"{column} ({search.name} {int(100 * share)}%)")

    todo = {column: pending(column, positions) for column, positions in wanted.items()}
    done = {column: len(wanted[column]) - len(todo[column]) for column in wanted}
    tasks = {c: progress.add_task(c, False, len(wanted[c]), done[c]) for c in wanted}
    for batch in executor.batches(sorted(set().union(*todo.values()))):
        for column, task in tasks.items():
            progress.start_task(task)
            ahead = set(todo[column]).intersection(batch.positions)
            for name, indices in ranking.steps(column, batch.positions, known, ahead):
                attack = registry.get(name)
                seconds = executor.prices.least(attack, executor) + 3 * executor.prices.answer
                for part in torch.tensor(indices).split(
                    executor.pace(f"{name} rows", batch, seconds).size
                ):
                    executor.on_progress = partial(show, task, column, done[column], len(part))
                    save(*executor.score(attack, batch[part]))
                    settled = ahead.difference(pending(column, batch.positions))
                    done[column], ahead = done[column] + len(settled), ahead - settled
                    progress.update(task, completed=done[column], description=column)
            done[column] += len(ahead)  # other columns settled these
            progress.update(task, completed=done[column])
    executor.on_progress = lambda attack, share: None
