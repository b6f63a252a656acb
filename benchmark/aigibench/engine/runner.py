"""Work through the images unit by unit, skipping what is stored and saving as it goes."""

import logging
from collections.abc import Callable, Sequence

from rich.progress import Progress, TaskID
from torch import Tensor

from aigibench.columns import CLEAN, RANKING, WORST_CASE
from aigibench.data.selection import Selection, Shape
from aigibench.engine.unit import Unit
from aigibench.results.gallery import Gallery
from aigibench.results.schema import Row
from aigibench.results.store import Store

log = logging.getLogger(__name__)


def run(
    make_unit: Callable[[Sequence[int]], Unit],
    selection: Selection,
    positions: Sequence[int],
    wanted: Sequence[str],
    *,
    unit_size: Callable[[Shape], int],
    store: Store,
    gallery: Gallery | None,
    before_saving: Callable[[], None],
    progress: Progress,
) -> None:
    earlier = {(row.position, row.attack): row for row in store.rows()}
    # A candidate is not stored, so one that the gallery lacks must be found again.
    stored = {key: row for key, row in earlier.items() if not gallery or gallery.has(row)}

    def next_step(position: int, column: str) -> str | None:
        """The attack that this image needs next for `column`."""
        if column != WORST_CASE:
            return None if (position, column) in stored else column
        for attack in RANKING:
            if (position, attack) not in stored:
                return attack
            if stored[position, attack].pick == 0:
                break
        return None

    def pending(column: str, among: Sequence[int]) -> list[int]:
        return [position for position in among if next_step(position, column)]

    def save(rows: list[Row], points: Tensor) -> None:
        before_saving()
        if gallery:
            gallery.add(rows, points.cpu().numpy())
        if new := [row for row in rows if (row.position, row.attack) not in earlier]:
            store.add(new)
        for row in rows:
            if earlier.get((row.position, row.attack), row).correct != row.correct:
                log.warning(
                    "Image %d under %s now has another verdict than its stored one.",
                    row.position,
                    row.attack,
                )
        stored.update({(row.position, row.attack): row for row in rows})

    def done(column: str) -> int:
        return len(positions) - len(pending(column, positions))

    tasks = {
        c: progress.add_task(c, total=len(positions), completed=done(c), start=False)
        for c in wanted
    }
    todo = sorted({position for column in wanted for position in pending(column, positions)})
    for group in selection.groups(todo, unit_size):
        unit = make_unit(group)
        for column in wanted:
            progress.start_task(tasks[column])
            unit.crafter.advance = _creep(progress, tasks[column], len(pending(column, group)))
            for attack in RANKING if column == WORST_CASE else (column,):
                if need := [p for p in group if next_step(p, column) == attack]:
                    clean = [] if attack == CLEAN else [stored[p, CLEAN] for p in need]
                    save(*unit.run(attack, need, clean))
            progress.update(tasks[column], completed=done(column))


def _creep(progress: Progress, task: TaskID, images: int) -> Callable[[float], None]:
    """Move a bar as the searches spend their budgets, but never to the end of the unit."""
    room = 0.95 * images

    def advance(amount: float) -> None:
        nonlocal room
        amount = min(amount, room)
        room -= amount
        progress.advance(task, amount)

    return advance
