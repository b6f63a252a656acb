"""The papers' own figures, each beside the nearest one that aigibench measured."""

from pathlib import Path
from typing import Any

from aigibench.columns import WORST_CASE
from aigibench.errors import read_toml
from aigibench.report import glossary, standings
from aigibench.report.about import About
from aigibench.report.catalog import BoardRow
from aigibench.report.pages import (
    Block,
    Cell,
    Filter,
    Header,
    Link,
    Page,
    Row,
    Section,
    SiteOnly,
    Table,
    Text,
)
from aigibench.report.text import percent

PATH = "reported"
Printed = dict[str, Any]  # a `[[table]]` of the file

_INTRO = Text(
    "The first figure in a cell is the accuracy that a paper prints, in percent. A second one is "
    "what aigibench measured for the same detector and defense, and the worst case is ours alone. "
    "The sign ≠ marks where our images are not the paper's, and most of our weights are not "
    "either. So an agreement supports a claim, but a difference alone does not refute it."
)


def _nearest(entries: list[BoardRow], table: Printed, *names: str) -> BoardRow | None:
    """Of the runs of this detector and defense, the one on the most similar images."""
    datasets = [*reversed(table.get("samples", [])), table["dataset"]]

    def merit(e: BoardRow) -> tuple[int, ...]:
        likeness = datasets.index(e["dataset"]) if e["dataset"] in datasets else -1
        shared = len(e["totals"].keys() & set(table["columns"]))
        return likeness, e["defense"] == names[1], shared, e["protocol_version"], e["n"]

    same = (
        e
        for e in entries
        if (e["detector"].name, *([part.name for part in e["defenses"]] or ["none"])) == names
        and (e["protocol"], e["norm"], e["classes"]) == (table["protocol"], "linf", "both")
    )
    return max(same, key=merit, default=None)


def _pair(printed: float, decimals: int, e: BoardRow | None, name: str) -> Cell:
    total = e and e["totals"].get(name)
    ours = [percent(total["accuracy"]), standings.size(e, name)] if e and total else []
    return Cell(
        f"{printed:.{decimals}f}", printed, aside=", ".join(filter(None, ours)), tone="pair"
    )


def _where(e: BoardRow | None, table: Printed) -> list[Cell]:
    if not e:
        return [Cell("not measured", tone="quiet"), Cell(""), Cell("")]
    images = Cell(e["dataset"], aside=f"n={e['n']}")
    if e["dataset"] != table["dataset"]:
        how = "a sample" if e["dataset"] in table.get("samples", []) else "other data"
        images = Cell(f"≠ {e['dataset']}", aside=f"{how}, n={e['n']}", tone="warning")
    options = e["defense"].partition(" ")[2].strip("()")
    worst = standings.score(e[WORST_CASE]) if e[WORST_CASE] is not None else Cell("")
    return [images, Cell(e["model"], link=e["page"], aside=options), worst]


def _table(table: Printed, decimals: int, entries: list[BoardRow], about: About) -> Table:
    rows = []
    for detector, defense, *figures in table["rows"]:
        e = _nearest(entries, table, detector, defense)
        pairs = (_pair(f, decimals, e, c) for f, c in zip(figures, table["columns"], strict=True))
        titles = about.part("detector", detector).title, about.part("defense", defense).title
        images, model, worst = _where(e, table)
        cells = [Cell(detector), Cell(defense), images, *pairs, worst, model]
        rows.append(Row(cells, " ".join([detector, defense, *titles, table["title"]])))
    headers = [
        *(Header("detector", "name"), Header("defense", "detail"), Header("our images", "detail")),
        *(Header(name, hint=glossary.meaning(name)) for name in table["columns"]),
        *(Header(glossary.title(WORST_CASE)), Header("our model", "text")),
    ]
    kept = [i for i in range(len(headers)) if any(row.cells[i].text for row in rows)]
    rows = [row._replace(cells=[row.cells[i] for i in kept]) for row in rows]
    return Table([headers[i] for i in kept], rows)


def page(path: Path, entries: list[BoardRow]) -> Page:
    file, about = read_toml(path), About(path.with_name("papers.toml"))
    published = [e for e in entries if e["published"]]
    blocks: list[Block] = [_INTRO, SiteOnly([Filter("rows", "npr with trim")])]
    for table in file["table"]:
        source = file["source"][table["source"]]
        note = Text(["From ", Link(source["title"], source["link"]), f". {table['note']}"])
        figures = _table(table, source["decimals"], published, about)
        blocks.append(Section(table["title"], [note, figures]))
    attacks = [name for table in file["table"] for name in table["columns"]]
    blocks.append(Section("Key", [glossary.key([*attacks, glossary.title(WORST_CASE)])]))
    return Page(PATH, "Reported by the papers", blocks)
