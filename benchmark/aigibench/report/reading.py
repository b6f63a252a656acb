"""An entry's numbers in words: what holds, and which attack took the rest."""

from collections.abc import Iterator

from aigibench.columns import ADAPTIVE, BEST_KNOWN, CLEAN, WORST_CASE
from aigibench.report import glossary
from aigibench.report.catalog import BoardRow
from aigibench.report.pages import Block, Link, Terms, Text, Words
from aigibench.report.text import percent
from aigibench.results.flags import EXPLANATIONS

_GAP = 0.05  # between replayed PGD and the worst case, from which a reader will ask why


def _holding(e: BoardRow) -> Iterator[str]:
    if e[CLEAN] is not None:
        yield f"Without an attack it is right on {percent(e[CLEAN])}% of {e['n']:,} images."
    if e["n_clean"] > e["n"] and e["clean_all"] is not None:
        yield f"On all {e['n_clean']:,} clean images it has {percent(e['clean_all'])}%."
    if e[WORST_CASE] is None:
        yield "It has no worst case, so these numbers do not show that it is robust."
        return
    yield f"In the worst case {percent(e[WORST_CASE])}% hold."
    if e[BEST_KNOWN] < e[WORST_CASE]:
        yield f"Other attacks within the budget lower that to {percent(e[BEST_KNOWN])}%."
    if e["wrapped"] and e["pgd"] is not None and e["pgd"] - e[WORST_CASE] >= _GAP:
        yield (
            f"Its {percent(e['pgd'])}% under PGD is no measure of robustness: that attack was "
            "replayed from the bare detector, and did not know the defense."
        )


def _losses(e: BoardRow) -> Terms:
    """The stages of `adaptive` that took few images are counted together."""
    found: dict[str, tuple[float, str]] = {}
    for i, loss in enumerate(e["losses"]):
        name, what = loss["attack"], glossary.attack(loss["attack"])
        if name == CLEAN:
            name, what = "no attack", "These are wrong as they are."
        elif name == ADAPTIVE and (i < 2 or loss["images"] >= e["n"] / 20):
            name, what = f"{name}, stage {loss['stage']}", glossary.stage(loss["stage"])
        elif name == ADAPTIVE:
            name, what = f"{name}, other stages", ""
        found[name] = found.get(name, (0, ""))[0] + loss["images"], what
    decimals = int("random" in e["flags"])
    meanings: dict[str, Words] = {
        name: f"{images:,.{decimals}f} of {e['n']:,}. {what.strip()}".strip()
        for name, (images, what) in found.items()
    }
    return Terms(meanings)


def blocks(e: BoardRow) -> Iterator[Block]:
    yield Text(" ".join(_holding(e)))
    if e[WORST_CASE] is not None and e["losses"]:
        draws = " An image counts by its share of wrong draws." * ("random" in e["flags"])
        adaptive = Link(ADAPTIVE, "/docs/protocol.md#adaptive")
        lead = f"These are the causes of its wrong answers.{draws} The suite "
        yield Text([lead, adaptive, " knows the defense."])
        yield _losses(e)
    for flag in e["flags"]:
        yield Text(f"Flag {flag}: {EXPLANATIONS.get(flag, '')}")
