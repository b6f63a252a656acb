"""Compare two runs image by image."""

import math
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from aigibench import columns, files
from aigibench.errors import UserError
from aigibench.results import lookup, totals


class Difference(NamedTuple):
    attack: str
    n: int
    a: float
    b: float
    low: float  # the 95% interval of a - b
    high: float
    only_a: int  # images on which a does better
    only_b: int
    p: float


class Comparison(NamedTuple):
    a: str
    b: str
    columns: list[Difference]


def sign_test(wins: int, losses: int) -> float:
    """Two-sided and exact. On verdicts of 0 and 1 this is McNemar's test."""
    n, term, tail = wins + losses, 1, 0
    for k in range(min(wins, losses) + 1):
        tail, term = tail + term, term * (n - k) // (k + 1)
    return min(1.0, 2 * tail / 2**n)


def difference(attack: str, pairs: Iterable[tuple[float, float]]) -> Difference:
    a, b = zip(*pairs, strict=True)
    gaps = [x - y for x, y in zip(a, b, strict=True)]
    # Half an image more for each side, so that the interval never has no width (Agresti & Min).
    padded = [*gaps, *gaps, 1, -1, 0, 0]
    spread = 1.959964 * stdev(padded) / math.sqrt(len(padded) / 2)
    low, high = max(-1, fmean(padded) - spread), min(1, fmean(padded) + spread)
    wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    bounds = min(low, fmean(gaps)), max(high, fmean(gaps))
    return Difference(
        attack, len(a), fmean(a), fmean(b), *bounds, wins, losses, sign_test(wins, losses)
    )


def compare(a: str, b: str, results: str | Path = files.RESULTS) -> Comparison:
    """`a` and `b` are run ids or `MODEL+DEFENSE`, among the user's results or the published ones.

    Each column is compared on the images that both runs have totalled for it.
    """
    stores = [lookup.find(name, [Path(results).expanduser(), files.PUBLISHED]) for name in (a, b)]
    first, second = runs = [store.existing() for store in stores]
    names = [f"{run.model} with {run.defense} ({run.run_id[:8]})" for run in runs]
    if first.protocol_hash != second.protocol_hash:
        both = " and ".join(
            f"{name} under {r.protocol}" for name, r in zip(names, runs, strict=True)
        )
        raise UserError(f"{both} have different protocols or budgets, so they do not compare.")
    verdicts = []
    for store, run in zip(stores, runs, strict=True):
        rows, sizes = store.rows(), {t.attack: t.n for t in run.totals}
        whole = (r for r in rows + totals.derived(rows, run) if r.position < sizes.get(r.attack, 0))
        verdicts.append({(row.attack, row.image_id): row.correct for row in whole})
    if not (shared := sorted(verdicts[0].keys() & verdicts[1].keys())):
        raise UserError(
            f"These runs share no images: they are of {first.dataset} and {second.dataset}."
        )
    found = [
        difference(attack, ((verdicts[0][k], verdicts[1][k]) for k in shared if k[0] == attack))
        for attack in columns.ordered(attack for attack, _ in shared)
    ]
    return Comparison(names[0], names[1], found)
