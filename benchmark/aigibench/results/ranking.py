"""The rule behind `worst_case`: an image counts only if every ranking attack fails on it."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from aigibench.columns import ADAPTIVE, RANKING, WORST_CASE
from aigibench.results.budget import settings_of
from aigibench.results.schema import Row, Run

# The `source` of a row that its attack could not really try, which so proves nothing.
NO_GRADIENT = "no gradient"

Known = Mapping[str, Row]  # one image's rows, by attack


def next_attack(column: str, known: Known) -> str | None:
    """What the image still needs for `column`. For `worst_case`, a broken one needs nothing."""
    if column != WORST_CASE:
        return None if column in known else column
    for attack in RANKING:
        if attack not in known:
            return attack
        if known[attack].pick == 0:
            break
    return None


def steps(
    column: str, positions: Sequence[int], known: Mapping[int, Known], among: Collection[int]
) -> Iterator[tuple[str, list[int]]]:
    """Each attack in turn, with the indices of the positions that need it. The caller adds the
    attack's rows to `known` before it asks for the next."""
    for attack in RANKING if column == WORST_CASE else (column,):
        indices = [
            i
            for i, p in enumerate(positions)
            if p in among and next_attack(column, known[p]) == attack
        ]
        if indices:
            yield attack, indices


def attacks_of(run: Run) -> tuple[str, ...]:
    """Before `adaptive` had a table of its own, two more attacks counted."""
    return RANKING if ADAPTIVE in settings_of(run) else (*RANKING, "adapt1", "aa")


def worst_case(known: Known, attacks: Sequence[str] = RANKING) -> Row | None:
    """The row that decides, or None while the image is neither broken nor fully attacked."""
    rows = [known[name] for name in attacks if name in known]
    worst = min(rows, key=lambda row: row.pick, default=None)
    complete = len(rows) == len(attacks) and known[ADAPTIVE].source != NO_GRADIENT
    return worst if worst and (worst.pick == 0 or complete) else None
