"""Tables with one row for each entry."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from aigibench import columns
from aigibench.columns import BEST_KNOWN, CLEAN
from aigibench.report import glossary
from aigibench.report.catalog import BoardRow
from aigibench.report.pages import Cell, Header, Row, Table
from aigibench.report.text import megaflops, percent, span
from aigibench.results.origin import PUBLIC

Column = tuple[Header, Callable[[BoardRow], Cell]]
GUESS = "constant guess"


def score(fraction: float | None, aside: str = "", strong: bool = False) -> Cell:
    return Cell(percent(fraction), fraction, strong=strong, aside=aside)


def size(e: BoardRow, name: str) -> str:
    """The number of images of a column, if that is not the row's."""
    total = e["totals"].get(name)
    return f"n={total['n']}" if total and total["n"] != e["n"] else ""


def _figure(name: str, e: BoardRow, metric: str = "accuracy") -> Cell:
    return score(e["totals"].get(name, {}).get(metric), size(e, name))


def _rank(e: BoardRow) -> Cell:
    first, last = e["places"]
    if first == last:
        return Cell(str(e["rank"]), e["rank"])
    return Cell(f"≈{e['rank']}", e["rank"], aside=f"{first}-{last}", tone="quiet")


def _best_known(e: BoardRow) -> Cell:
    total = e["totals"][BEST_KNOWN]
    return score(total["accuracy"], span(total["low"], total["high"]), strong=True)


def _weights(e: BoardRow) -> Cell:
    if e["open"]:
        return Cell("public", strong=True, tone="good")
    if e["weights"] in PUBLIC:
        return Cell("public", aside="images are not", tone="quiet")
    return Cell("recipe" if e["weights"] == "recipe" else "private", tone="quiet")


def _who(ranked: bool) -> Iterator[Column]:
    if ranked:
        yield Header("rank", "place"), _rank
    else:
        yield Header("settings", "detail"), lambda e: Cell(e["settings"], tone="quiet")
    yield (
        Header("model", "name"),
        lambda e: Cell(e["model"], link=e["page"], aside="yours" * e["yours"]),
    )
    yield Header("defense", "detail"), lambda e: Cell(e["defense"])


def _attacks(names: Iterable[str]) -> Iterator[Column]:
    return ((Header(glossary.title(name)), partial(_figure, name)) for name in names)


def _notes(with_ids: bool) -> Iterator[Column]:
    for metric in ("auc", "ap"):
        yield Header(metric.upper()), partial(_figure, CLEAN, metric=metric)
    yield Header("MFLOPs", "place"), lambda e: Cell(megaflops(e["flops"]), e["flops"])
    yield Header("weights", "text"), _weights
    yield Header("flags", "text"), lambda e: Cell(", ".join(e["flags"]), tone="warning")
    if with_ids:
        yield Header("run", "text"), lambda e: Cell(e["run_id"][:8])


def words(e: BoardRow) -> str:
    titles = (part.title for part in (e["detector"], *e["defenses"]))
    return " ".join([e["name"], *titles, _weights(e).text, *e["flags"], e["settings"]])


def _table(entries: list[BoardRow], offered: Iterable[Column]) -> Table:
    """Without the columns that no entry has."""
    kept = [(h, cell) for h, cell in offered if any(cell(e).text.strip("-") for e in entries)]
    rows = [
        Row(
            [cell(e) for _, cell in kept],
            words(e),
            e["page"],
            "open" if e["open"] else "closed",
            apart=bool(i and e["rank"] and all(a["places"][1] < e["rank"] for a in entries[:i])),
        )
        for i, e in enumerate(entries)
    ]
    return Table([h._replace(hint=glossary.meaning(h.text)) for h, _ in kept], rows)


def ranking(entries: list[BoardRow], with_ids: bool = False) -> Table:
    """Of entries with a worst case, with the constant guess in its place."""
    halves: Column = (
        Header("real / fake"),
        lambda e: Cell(f"{percent(e['real'])} / {percent(e['fake'])}", e["real"]),
    )
    main: Column = Header(glossary.title(BEST_KNOWN)), _best_known
    who, ladder = _who(bool(entries[0]["rank"])), _attacks(glossary.LADDER)
    headers, rows = _table(entries, [*who, main, *ladder, halves, *_notes(with_ids)])
    if any({"unbalanced", "one-class"} & {*e["flags"]} for e in entries):  # it scores more there
        return Table(headers, rows)
    scored = map(glossary.title, (BEST_KNOWN, *glossary.LADDER))
    guess = {"model": Cell(GUESS), **dict.fromkeys(scored, score(0.5))}
    row = Row([guess.get(header.text, Cell("")) for header in headers], tone="guess")
    place = sum(e["best_known"] > 0.5 for e in entries)
    return Table(headers, [*rows[:place], row, *rows[place:]])


def attacks_of(entries: list[BoardRow]) -> list[str]:
    """The columns of these entries that `ranking` leaves out."""
    present = {name for e in entries for name in e["totals"]} - glossary.LADDER.keys()
    return [name for name in columns.ALL if name in present and not name.endswith(columns.RAW)]


def by_attack(entries: list[BoardRow]) -> Table:
    return _table(entries, [*_who(bool(entries[0]["rank"])), *_attacks(attacks_of(entries))])


def without_worst_case(entries: list[BoardRow], with_ids: bool) -> Table:
    attacks = _attacks([*glossary.LADDER, *attacks_of(entries)])
    return _table(entries, [*_who(ranked=False), *attacks, *_notes(with_ids)])
