"""From per-image rows to every number that is printed."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from statistics import fmean, median

from aigibench.columns import BEST_KNOWN, CLEAN, WORST_CASE, ordered
from aigibench.results import ranking
from aigibench.results.schema import Row, Run, Total

_Z = 1.959964


def interval(accuracy: float, n: int) -> tuple[float, float]:
    """Wilson's 95% interval."""
    centre = accuracy + _Z**2 / (2 * n)
    spread = _Z * math.sqrt(accuracy * (1 - accuracy) / n + _Z**2 / (4 * n**2))
    low, high = ((centre + side * spread) / (1 + _Z**2 / n) for side in (-1, 1))
    return max(0.0, min(low, accuracy)), min(1.0, max(high, accuracy))


def derived(rows: Iterable[Row], run: Run) -> list[Row]:
    """The `worst_case` and `best_known` rows of each image that is broken or fully attacked. A run
    whose attacks are blind has none."""
    if "blind" in run.flags:
        return []
    by_image: dict[int, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        by_image[row.position][row.attack] = row
    found, attacks = [], ranking.attacks_of(run)
    for columns in by_image.values():
        if worst := ranking.worst_case(columns, attacks):
            others = [row for _, row in sorted(columns.items()) if row.in_ball]
            known = min([worst, *others], key=lambda row: row.pick)
            for name, row in ((WORST_CASE, worst), (BEST_KNOWN, known)):
                found.append(row._replace(attack=name, source=row.attack, calls=0, seconds=0))
    return found


def total(attack: str, rows: list[Row]) -> Total:
    accuracy = fmean(row.correct for row in rows)
    real, fake = ([row.correct for row in rows if row.label == label] for label in (0, 1))
    moved = [row.l2 for row in rows if row.l2 > 0]
    return Total(
        len(rows),
        attack,
        accuracy,
        *interval(accuracy, len(rows)),
        fmean(real) if real else None,
        fmean(fake) if fake else None,
        fmean(row.correct_8bit for row in rows),
        median(moved) if moved else None,
    )


def totals(rows: Iterable[Row], positions: Collection[int]) -> list[Total]:
    """A total for each column that covers all the positions with real attempts."""
    by_attack: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.position in positions and row.source != ranking.NO_GRADIENT:
            by_attack[row.attack].append(row)
    complete = (name for name in ordered(by_attack) if len(by_attack[name]) == len(positions))
    found = {name: total(name, by_attack[name]) for name in complete}
    # Only a random defense's luck can put these out of order.
    for name, ceiling in ((WORST_CASE, CLEAN), (BEST_KNOWN, WORST_CASE)):
        if name in found and found[name].accuracy > found[ceiling].accuracy:
            found[name] = found[ceiling]._replace(attack=name)
    return list(found.values())


def fullest(found: Collection[Total]) -> list[Total]:
    """Those of the largest size, which decide a run's flags."""
    largest = max((total.n for total in found), default=0)
    return [total for total in found if total.n == largest]
