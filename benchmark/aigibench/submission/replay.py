"""Checks of a stored run against the code, weights and images that it names."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from aigibench import columns
from aigibench.columns import CLEAN, RANKING, WORST_CASE
from aigibench.engine import challenge
from aigibench.engine.job import Job
from aigibench.engine.unit import Unit
from aigibench.results import totals
from aigibench.results.comparison import sign_test
from aigibench.results.schema import Row, Run
from aigibench.results.store import Store

Units = Callable[[list[int]], Iterator[Unit]]

# Never seeded, so that nobody can know which rows have to be true.
_DRAW = random.SystemRandom()
# Other hardware rounds differently, which can change this share of verdicts.
_ROUNDING = 0.005
_PARTS = {
    "model_hash": "The model's code or weights changed after the run.",
    "defense_hash": "The defense's code or settings changed after the run.",
    "images_hash": "The dataset's images are not those of the run.",
}


def identity(run: Run, job: Job, rows: list[Row]) -> Iterator[str]:
    if changed := [
        text for key, text in _PARTS.items() if getattr(run, key) != getattr(job.run, key)
    ]:
        yield from (f"Changed code: {text}" for text in changed)
        return
    keys = "run_id", "model", "defense", "dataset", "protocol", "preprocess", "seed", "official_n"
    for key in (key for key in keys if getattr(run, key) != getattr(job.run, key)):
        yield f"Edited run: its {key} is {getattr(run, key)!r}, not {getattr(job.run, key)!r}."
    images = job.images.test.entries
    clean = (row for row in rows if row.attack == CLEAN)
    if wrong := [
        r
        for r in clean
        if (r.image_id, r.label) != (images[r.position].id, images[r.position].label)
    ]:
        yield f"Dropped images: position {wrong[0].position} is not the dataset's image there."


def _worst_case(unit: Unit) -> list[Row]:
    found = unit.run(CLEAN, unit.positions, ())[0]
    clean = {row.position: row for row in found}
    for attack in RANKING[1:]:
        broken = {row.position for row in found if row.pick == 0}
        if left := [position for position in unit.positions if position not in broken]:
            found += unit.run(attack, left, [clean[position] for position in left])[0]
    return [row for row in totals.derived(found) if row.attack == WORST_CASE]


def _gaps(units: Iterable[Unit], column: str, stored: dict[int, float]) -> list[float]:
    """How far each stored verdict is above a fresh one."""
    found = []
    for unit in units:
        fresh = (
            _worst_case(unit) if column == WORST_CASE else unit.run(column, unit.positions, ())[0]
        )
        found += [stored[row.position] - row.correct for row in fresh]
    return found


def _survivors(units: Units, column: str, stored: dict[int, float], step: int) -> Iterator[str]:
    """One image that falls is no proof of a false total, so then the others are tried too."""
    claimed = [position for position, right in stored.items() if right]
    _DRAW.shuffle(claimed)
    fell, allowed = 0, _ROUNDING * len(claimed)
    for start in range(0, len(claimed), step):
        fell += sum(
            gap >= 0.5 for gap in _gaps(units(claimed[start : start + step]), column, stored)
        )
        if not 0 < fell <= allowed:
            break
    if fell > allowed:
        yield f"Edited verdicts: {fell} images that count for {column} fall when run afresh."


def _in_bulk(units: Units, column: str, stored: dict[int, float], sample: int) -> Iterator[str]:
    """A defense's threshold can turn any rounding into another verdict, but not all one way."""
    gaps = _gaps(units(_DRAW.sample(list(stored), min(sample, len(stored)))), column, stored)
    above, below = sum(gap >= 0.5 for gap in gaps), sum(gap <= -0.5 for gap in gaps)
    if sign_test(above, below) < 0.01:
        yield f"Edited verdicts: {above + below} of {len(gaps)} differ under a fresh {column}."


def _challenges(units: Units, derived: list[Row], store: Store) -> Iterator[str]:
    for name in sorted({row.source for row in derived if row.source.startswith(columns.CHALLENGE)}):
        claimed = {row.position: row.correct for row in derived if row.source == name}
        path = store.proofs().get(name)
        points = {int(position): point for position, point in np.load(path).items()} if path else {}
        if claimed.keys() - points.keys():
            yield f"False challenge: the images of {name} are missing."
            continue
        found = (
            r
            for unit in units(list(claimed))
            for r in challenge.score(unit, name, points.__getitem__)
        )
        if not all(row.in_ball and row.correct < claimed[row.position] + 0.5 for row in found):
            yield f"False challenge: not all images of {name} are in the ball and called wrong."


def attack(run: Run, job: Job, store: Store, sample: int) -> Iterator[str]:
    rows = store.rows()
    derived = totals.derived(rows)
    stored: dict[str, dict[int, float]] = defaultdict(dict)
    for row in rows + derived:
        stored[row.attack][row.position] = row.correct

    with job.entry.running(job.chunks.device):
        workshop, images = job.check(RANKING), job.images.test
        if (is_random := workshop.arena.defense.random) != ("random" in run.flags):
            yield "Edited flags: the run is wrong about whether the defense is random."
            return

        def units(positions: list[int]) -> Iterator[Unit]:
            return (
                Unit(workshop, images, some) for some in images.groups(positions, job.unit_size)
            )

        yield from _survivors(units, CLEAN, stored[CLEAN], sample if is_random else job.images.n)
        yield from _survivors(units, WORST_CASE, stored[WORST_CASE], sample)
        for column in columns.ordered(total.attack for total in run.totals):
            if column in (*columns.REPLAYED, *columns.ZOU, columns.ADAPTIVE):
                yield from _in_bulk(units, column, stored[column], sample)
        yield from _challenges(units, derived, store)
