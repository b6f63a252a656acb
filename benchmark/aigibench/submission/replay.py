"""Attack a stored run's survivors afresh, and a sample for each other column, and compare."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from aigibench import columns
from aigibench.attacks import registry
from aigibench.columns import CLEAN, WORST_CASE
from aigibench.engine import challenge
from aigibench.engine.executor import Executor
from aigibench.results import ranking, totals
from aigibench.results.comparison import sign_test
from aigibench.results.schema import Row, Run
from aigibench.results.store import Store

# Never seeded, so that nobody can know which rows have to be true.
_DRAW = random.SystemRandom()
# Other hardware rounds differently, which can change this share of verdicts.
_ROUNDING = 0.005
_LUCK = 4  # standard errors, for a random defense's shares of right draws


def afresh(executor: Executor, positions: Sequence[int], column: str) -> list[Row]:
    """The row that decides this column, for each image."""
    known: dict[int, dict[str, Row]] = defaultdict(dict)
    for batch in executor.batches(positions):
        for name, indices in ranking.steps(column, batch.positions, known, set(positions)):
            for row in executor.score(registry.get(name), batch[torch.tensor(indices)])[0]:
                known[row.position][name] = row
    fresh = (ranking.worst_case(k) if column == WORST_CASE else k[column] for k in known.values())
    return list(filter(None, fresh))


def _gaps(
    executor: Executor, positions: list[int], column: str, stored: dict[int, float]
) -> list[float]:
    """How far each stored verdict is above a fresh one."""
    return [stored[row.position] - row.correct for row in afresh(executor, positions, column)]


def _survivors(executor: Executor, column: str, stored: dict[int, float]) -> Iterator[str]:
    claimed = [position for position, right in stored.items() if right]
    gaps, allowed = _gaps(executor, claimed, column, stored), _ROUNDING * len(stored)
    if len(gaps) < len(claimed):
        yield f"Edited verdicts: the attacks are blind on images that count for {column}."
    elif (fell := sum(gap >= 0.5 for gap in gaps)) > allowed:
        yield f"Edited verdicts: {fell} images that count for {column} fall when run afresh."
    elif sum(gaps) > allowed + _LUCK * math.hypot(*gaps):
        yield f"Edited verdicts: the images that count for {column} do worse when run afresh."


def _in_bulk(
    executor: Executor, column: str, stored: dict[int, float], sample: int
) -> Iterator[str]:
    """A defense's threshold can turn any rounding into another verdict, but not all one way."""
    gaps = _gaps(executor, _DRAW.sample(list(stored), min(sample, len(stored))), column, stored)
    above, below = sum(gap >= 0.5 for gap in gaps), sum(gap <= -0.5 for gap in gaps)
    if sign_test(above, below) < 0.01:
        yield f"Edited verdicts: {above + below} of {len(gaps)} differ under a fresh {column}."


def _challenges(executor: Executor, derived: list[Row], store: Store) -> Iterator[str]:
    for name in sorted({row.source for row in derived if row.source.startswith(columns.CHALLENGE)}):
        claimed = {row.position: row.correct for row in derived if row.source == name}
        path = store.proofs().get(name)
        points = {int(position): point for position, point in np.load(path).items()} if path else {}
        if claimed.keys() - points.keys():
            yield f"False challenge: the images of {name} are missing."
            continue
        found = challenge.score(executor, name, list(claimed), points.__getitem__)
        if not all(row.in_ball and row.correct < claimed[row.position] + 0.5 for row in found):
            yield f"False challenge: not all images of {name} are in the ball and called wrong."


def attack(run: Run, executor: Executor, store: Store, sample: int) -> Iterator[str]:
    rows = store.rows()
    derived = totals.derived(rows, run)
    stored: dict[str, dict[int, float]] = defaultdict(dict)
    for row in rows + derived:
        stored[row.attack][row.position] = row.correct

    if executor.models.random != ("random" in run.flags):
        yield "Edited flags: the run is wrong about whether the defense is random."
        return
    for column in (CLEAN, WORST_CASE):
        yield from _survivors(executor, column, stored[column])
    for column in columns.ordered(total.attack for total in run.totals):
        is_cheap = column in registry.ATTACKS and not registry.get(column).set_up
        if column != CLEAN and (is_cheap or column in columns.LADDER):
            yield from _in_bulk(executor, column, stored[column], sample)
    yield from _challenges(executor, derived, store)
