"""One board per dataset and protocol, and the index of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from aigibench import columns, names
from aigibench.report.catalog import BoardRow
from aigibench.report.pages import INDEX, Block, Cell, Heading, Page, Plot, Point, Table, Text
from aigibench.report.text import percent, span
from aigibench.results.flags import EXPLANATIONS
from aigibench.results.origin import PUBLIC
from aigibench.threat_model import format_eps

INTRO = Text(
    "Accuracy in percent. Worst case counts an image only if every ranking attack fails on it. "
    "Best known also counts every other attack and challenge within the budget, and sets the rank. "
    "Replayed attacks were crafted without knowing the defense."
)
_TOP = 10


def score(fraction: float | None, aside: str = "", strong: bool = False) -> Cell:
    return Cell(percent(fraction), fraction, strong=strong, aside=aside)


def _code(flag: str) -> str:
    return flag if flag == "collapsed" else "".join(word[:1] for word in flag.upper().split("-"))


def _settings(e: BoardRow) -> Cell:
    seed = f", seed {e['seed']}" if e["seed"] else ""
    return Cell(f"n={e['n']}, {format_eps(e['eps'])}{seed}, v{e['protocol_version']}", e["n"])


def _worst_case(e: BoardRow) -> Cell:
    if e["worst_case"] is None:
        return score(None)
    return score(e["worst_case"], f"({span(e['low'], e['high'])})")


def _attack(e: BoardRow, name: str) -> Cell:
    total = e["totals"].get(name)
    return score(
        total and total["accuracy"], f"(n={total['n']})" if total and total["n"] != e["n"] else ""
    )


@dataclass
class Board:
    dataset: str
    protocol: str
    entries: list[BoardRow]
    path: str
    mixed: bool  # whether published rows stand beside the user's own
    with_ids: bool  # for where there are no pages to link to

    @property
    def title(self) -> str:
        return f"{self.dataset}, {self.protocol} protocol"

    @property
    def ranked(self) -> list[BoardRow]:
        return [e for e in self.entries if e["rank"]]

    def by_version(self) -> Iterator[tuple[int, list[BoardRow]]]:
        """The ranked entries. Figures of different versions of the protocol do not compete."""
        for version, group in groupby(self.ranked, lambda e: e["protocol_version"]):
            yield version, list(group)

    def _who(self, e: BoardRow) -> list[Cell]:
        own = "(yours)" if self.mixed and not e["published"] else ""
        return [Cell(e["model"], link=e["page"], aside=own), Cell(e["defense"])]

    def _notes(self, e: BoardRow) -> list[Cell]:
        weights = (
            "yes" if e["weights"] in PUBLIC else "recipe" if e["weights"] == "recipe" else "no"
        )
        cost = Cell(
            f"{e['inference_ms']:.2f}" if e["inference_ms"] < 10 else f"{e['inference_ms']:.0f}",
            e["inference_ms"],
        )
        flags = Cell(" ".join(map(_code, e["flags"])))
        return [cost, Cell(weights), flags, *[Cell(e["run_id"][:8])] * self.with_ids]

    def standings(self, entries: list[BoardRow]) -> Table:
        """With the constant guess in its place."""
        ranked = bool(entries[0]["rank"])
        headers = ["#" if ranked else "settings", "model", "defense", "best known"]
        headers += [
            "worst case (95% CI)",
            "real / fake",
            "clean",
            "ms",
            "weights",
            "flags",
            *["run"] * self.with_ids,
        ]
        rows = [
            [
                Cell(str(e["rank"]), e["rank"]) if ranked else _settings(e),
                *self._who(e),
                score(e["best_known"], strong=True),
                _worst_case(e),
                Cell(f"{percent(e['real'])} / {percent(e['fake'])}", e["real"]),
                score(e["clean"]),
                *self._notes(e),
            ]
            for e in entries
        ]
        guess = [
            Cell(""),
            Cell("constant guess"),
            Cell(""),
            *[score(0.5)] * 2,
            Cell(""),
            score(0.5),
        ]
        place = sum((e["best_known"] or 0) > 0.5 for e in entries)
        rows.insert(place, guess + [Cell("")] * (len(headers) - len(guess)))
        return Table(headers, rows, place)

    def _attacks(self, entries: list[BoardRow], alone: bool) -> Iterator[Block]:
        present = {name for e in entries for name in e["totals"]}
        shown = [a for a in columns.ALL[1:-1] if a in present and not a.endswith(columns.RAW)]
        shown = [columns.CLEAN] * alone + shown
        rows = [
            [
                *[_settings(e)] * alone,
                *self._who(e),
                *(_attack(e, a) for a in shown),
                *self._notes(e) * alone,
            ]
            for e in entries
        ]
        notes = ["ms", "weights", "flags", *["run"] * self.with_ids] * alone
        if replayed := [a for a in shown if a in columns.REPLAYED]:
            yield Text(f"By attack. Replayed from the bare detector: {', '.join(replayed)}.")
        if shown:
            yield Table([*["settings"] * alone, "model", "defense", *shown, *notes], rows)

    def _section(self, entries: list[BoardRow]) -> Iterator[Block]:
        if attacked := [e for e in entries if e["worst_case"] is not None]:
            yield self.standings(attacked)
            yield from self._attacks(attacked, alone=False)
        if others := [e for e in entries if e["worst_case"] is None]:
            yield Text("These runs have no worst case. A constant guess scores 50.")
            yield from self._attacks(others, alone=True)

    def _plots(self) -> Iterator[Plot]:
        for column, across, note in (
            ("clean", "clean", "What each entry keeps of its clean accuracy."),
            ("pgd", "replayed PGD", "Far below the diagonal, a defense only looks robust."),
        ):
            points = [
                Point(e[column], e["worst_case"], e["name"], e["page"], bool(e["rank"]))
                for e in self.entries
                if None not in (e[column], e["worst_case"])
            ]
            if points:
                yield Plot(across, note, points)

    def tables(self) -> Iterator[Block]:
        for version, entries in self.by_version():
            yield Heading(f"Ranked under version {version}")
            yield from self._section(entries)
        if others := [e for e in self.entries if not e["rank"]]:
            yield Heading("Not ranked")
            yield Text("Fewer images, other settings, or no worst case.")
            yield from self._section(others)

    def blocks(self) -> Iterator[Block]:
        yield from self._plots()
        yield from self.tables()
        yield Heading("Key")
        key = {
            "ms": "Milliseconds per image, on the hardware that the entry's page names.",
            "weights": "Whether they are published, or only the recipe that trains them.",
        }
        raised = {flag for e in self.entries for flag in e["flags"]} & EXPLANATIONS.keys()
        key |= {_code(flag): f"{flag}. {EXPLANATIONS[flag]}" for flag in sorted(raised)}
        yield Table([], [[Cell(short), Cell(meaning)] for short, meaning in key.items()])

    def page(self) -> Page:
        return Page(self.path, self.title, [INTRO, *self.blocks()])


def of(entries: list[BoardRow], with_ids: bool = False) -> list[Board]:
    """Those with the most ranked entries first."""
    mixed = any(e["published"] for e in entries)
    found: dict[str, Board] = {}
    for (dataset, protocol), group in groupby(entries, lambda e: (e["dataset"], e["protocol"])):
        path = names.as_tag(f"{dataset}-{protocol}").lower()
        path += f"-{len(found)}" * (path in found)
        found[path] = Board(dataset, protocol, list(group), path, mixed, with_ids)
    return sorted(found.values(), key=lambda board: -len(board.ranked))


def index(boards: list[Board], others: list[Page]) -> Page:
    rows = [
        [Cell(b.title, link=b.path), *(Cell(str(n), n) for n in (len(b.ranked), len(b.entries)))]
        for b in boards
    ]
    rows += [[Cell(page.title, link=page.path), Cell(""), Cell("")] for page in others]
    blocks: list[Block] = [INTRO, Table(["board", "ranked", "entries"], rows)]
    for board in boards:
        for version, entries in board.by_version():
            blocks.append(Heading(f"The top of {board.title}, version {version}"))
            blocks.append(board.standings(entries[:_TOP]))
    return Page(INDEX, "Leaderboards", blocks)
