"""The picture of how accuracy falls as the attacker gets more, and which entries it shows."""

from collections.abc import Iterator

from aigibench import columns
from aigibench.columns import CLEAN, WORST_CASE
from aigibench.report import glossary, standings
from aigibench.report.catalog import BoardRow, grouped
from aigibench.report.glossary import LADDER, Rung
from aigibench.report.pages import Bar, Ladder, Link
from aigibench.report.text import extent

_MOST = 8
_STEPS = "Each step down the ladder gives the attacker more to work with. "
# For entries that were not run on the middle rungs.
_SHORT = {
    CLEAN: LADDER[CLEAN],
    "pgd": Rung("plain PGD", "under PGD that knows the detector alone"),
    WORST_CASE: Rung("worst case", "against an attacker who also knows any defense"),
}


def is_published_detector(e: BoardRow) -> bool:
    """With its authors' weights, and no defense."""
    return e["weights"] in ("download", "authors") and e["defense"] == "none"


def has_rungs(e: BoardRow) -> bool:
    return any(name in e["totals"] for name in columns.LADDER)


def chosen(entries: list[BoardRow]) -> list[BoardRow]:
    """The entries of one setting that show the most: published detectors on the whole ladder if
    there are any, or else entries that anyone can attack again, or else whatever was attacked."""
    usable = [e for e in entries if not e["yours"] and (has_rungs(e) or WORST_CASE in e["totals"])]
    pool = (
        [e for e in usable if is_published_detector(e) and has_rungs(e)]
        or [e for e in usable if e["open"]]
        or usable
    )
    groups = grouped(pool, lambda e: (e["images_hash"], e["protocol_hash"], e["n"], e["seed"]))

    def merit(group: list[BoardRow]) -> tuple[bool, bool, int, int]:
        e = group[0]
        return bool(e["rank"]), e["norm"] == "linf", e["protocol_version"], len(group)

    return max(groups, key=merit, default=[])[:_MOST]


def _rungs(entries: list[BoardRow]) -> dict[str, Rung]:
    rungs = LADDER if any(map(has_rungs, entries)) else _SHORT
    return {name: r for name, r in rungs.items() if any(name in e["totals"] for e in entries)}


def _bars(e: BoardRow, rungs: dict[str, Rung]) -> Iterator[Bar]:
    for name, rung in rungs.items():
        if t := e["totals"].get(name):
            yield Bar(rung.label, t["accuracy"], t["low"], t["high"], standings.size(e, name))


def finding(entries: list[BoardRow]) -> str:
    """The picture in words."""
    *first, last = (
        f"{extent([e['totals'][name]['accuracy'] for e in entries if name in e['totals']])} "
        + rung.against
        for name, rung in _rungs(entries).items()
    )
    found = _STEPS * any(map(has_rungs, entries))
    found += f"Accuracy is {', '.join(first)}{' and ' * bool(first)}{last}."
    if worst := [e[WORST_CASE] > 0.5 for e in entries if e[WORST_CASE] is not None]:
        found += f" In the end, {sum(worst)} of {len(worst)} beat the 50% of a coin toss."
    return found


def picture(entries: list[BoardRow]) -> Ladder:
    """Of entries with the same images and settings."""
    rungs, e = _rungs(entries), entries[0]
    caption = (
        f"Accuracy in percent on {e['n']:,} images of {e['dataset']}"
        f"{', by what the attacker has' * any(map(has_rungs, entries))}. "
        f"{glossary.limit(e)}"
        f"{' Edits are a fixed list, and have no budget.' * ('edits' in rungs)}"
    )
    return Ladder(caption, [(Link(e["short"], e["page"]), [*_bars(e, rungs)]) for e in entries])
