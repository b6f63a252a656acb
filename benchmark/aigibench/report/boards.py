"""One board for each dataset, protocol and norm."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from aigibench import columns, names
from aigibench.columns import CLEAN, WORST_CASE
from aigibench.report import about, glossary, ladder, standings
from aigibench.report.catalog import BoardRow, board_of, grouped
from aigibench.report.pages import (
    Block,
    Filter,
    Link,
    Page,
    Plot,
    Point,
    Section,
    SiteOnly,
    Table,
    Text,
    Words,
)

_PLOTS = (
    (CLEAN, "edits", "What each entry keeps after ordinary edits."),
    (CLEAN, WORST_CASE, "What each entry keeps of its clean accuracy."),
    ("pgd", WORST_CASE, "Far below the diagonal, a defense only looks robust under replayed PGD."),
)


def _headers(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Section):
            yield from _headers(block.blocks)
        elif isinstance(block, Table):
            yield from (header.text for header in block.headers)


def key(blocks: Iterable[Block], entries: Iterable[BoardRow]) -> Section:
    """For the tables among these blocks."""
    words = [*_headers(blocks), "95% CI"]
    words += ["replayed"] * any(word in columns.REPLAYED for word in words)
    return Section("Key", [glossary.key([*words, standings.GUESS, "budget", "protocol"], entries)])


def _replayed(entries: list[BoardRow]) -> Iterator[Text]:
    if found := [name for name in standings.attacks_of(entries) if name in columns.REPLAYED]:
        yield Text(f"Replayed, so made without knowing the defense: {', '.join(found)}.")


@dataclass
class Board:
    entries: list[BoardRow]
    path: str
    with_ids: bool  # for where there are no pages to link to

    @property
    def title(self) -> str:
        dataset, protocol, norm = board_of(self.entries[0])
        return f"{dataset}, {protocol} protocol{', L2' * (norm == 'l2')}"

    @property
    def rankings(self) -> list[list[BoardRow]]:
        """The latest first. Figures of different versions of the protocol do not compete."""
        found = grouped((e for e in self.entries if e["rank"]), lambda e: e["protocol_version"])
        return sorted(found, key=lambda entries: -entries[0]["protocol_version"])

    @property
    def images(self) -> str:
        return about.dataset(self.entries[0]["dataset"]) or "Images that aigibench does not supply"

    def _attacked(self, entries: list[BoardRow]) -> Iterator[Block]:
        yield standings.ranking(entries, self.with_ids)
        if more := [e for e in entries if standings.attacks_of([e])]:
            yield Section("By attack", [*_replayed(more), standings.by_attack(more)])

    def _unranked(self, entries: list[BoardRow]) -> Iterator[Block]:
        yield Text("These runs have fewer images, other settings, or no worst case.")
        if attacked := [e for e in entries if e[WORST_CASE] is not None]:
            yield from self._attacked(attacked)
        if others := [e for e in entries if e[WORST_CASE] is None]:
            table = standings.without_worst_case(others, self.with_ids)
            yield Section("Without a worst case", [*_replayed(others), table])

    def tables(self) -> Iterator[Block]:
        for entries in self.rankings:
            title = f"Ranked under version {entries[0]['protocol_version']}"
            yield Section(title, [terms(entries[0]), *self._attacked(entries)])
        if others := [e for e in self.entries if not e["rank"]]:
            yield Section("Not ranked", [*self._unranked(others)])

    def _pictures(self) -> Iterator[Block]:
        if (shown := ladder.chosen(self.entries)) and ladder.has_rungs(shown[0]):
            yield Section("Down the ladder", [ladder.picture(shown)])
        older = {e["page"] for entries in self.rankings[1:] for e in entries}
        plots = []
        for across, up, note in _PLOTS:
            if points := [
                Point(e[across], e[up], Link(e["short"], e["page"]), bool(e["rank"]))
                for e in self.entries
                if None not in (e[across], e[up]) and e["page"] not in older
            ]:
                plots.append(Plot(glossary.title(across), glossary.title(up), note, points))
        if plots:
            yield Section("Plots", plots)

    def blocks(self) -> list[Block]:
        tables, pictures = [*self.tables()], SiteOnly([*self._pictures()])
        e = self.entries[0]
        box = Filter("entries", e["detector"].name or e["model"])
        return [SiteOnly([box]), *tables, pictures, key(tables, self.entries)]

    def page(self) -> Page:
        lead = f"How often AI-generated-image detectors are right, in percent. {self.images}. The "
        words: Words = [lead, Link("key", f"{self.path}#key"), " explains each column."]
        return Page(self.path, self.title, [Text(words), *self.blocks()])


def terms(e: BoardRow) -> Text:
    """Those of a ranking, from any of its entries."""
    return Text(f"On {e['n']:,} images. {glossary.limit(e)}")


def of(entries: list[BoardRow], with_ids: bool = False) -> list[Board]:
    """Those that rank the most published detectors first, then those that rank the most entries."""
    found: dict[str, Board] = {}
    for group in grouped(entries, board_of):
        dataset, protocol, norm = board_of(group[0])
        path = names.as_tag(f"{dataset}-{protocol}{'-l2' * (norm == 'l2')}").lower()
        path += f"-{len(found)}" * (path in found)
        found[path] = Board(group, path, with_ids)

    def merit(board: Board) -> tuple[int, int]:
        ranked = [e for e in board.entries if e["rank"]]
        return sum(map(ladder.is_published_detector, ranked)), len(ranked)

    return sorted(found.values(), key=merit, reverse=True)
