"""The front page: what is measured, the main finding, and the top of each board."""

from collections.abc import Iterator

from aigibench.report import boards, ladder, standings
from aigibench.report.boards import Board
from aigibench.report.catalog import BoardRow
from aigibench.report.pages import (
    INDEX,
    Block,
    Cell,
    Header,
    Link,
    Page,
    Row,
    Section,
    Table,
    Text,
    Words,
)

TITLE = "How robust are detectors of AI-generated images?"
_TOP = 5
_INTRO = Text(
    "A detector says whether an image is real or AI-generated. An adversarial attack changes the "
    "image a little so that the answer is wrong, and a defense tries to prevent that. aigibench "
    "attacks every detector and defense in the same way, and ranks them by the accuracy that holds."
)


def _finding(entries: list[BoardRow]) -> Iterator[Block]:
    if shown := ladder.chosen(entries):
        published = all(map(ladder.is_published_detector, shown))
        title = "Published detectors under attack" if published else "Accuracy under attack"
        words: Words = [
            f"{ladder.finding(shown)} ",
            Link("The findings", "/docs/findings.md"),
            " say more.",
        ]
        yield Section(title, [Text(words), ladder.picture(shown)])


def _overview(found: list[Board]) -> Table:
    rows = []
    for board in found:
        ranked = sum(map(len, board.rankings))
        first = (board.rankings or [board.entries])[0]
        sizes = sorted({e["n"] for e in first})
        budgets = dict.fromkeys(e["budget"] for e in first)
        cells = [
            Cell(board.title, link=board.path),
            Cell(f"{ranked} of {len(board.entries)}", ranked),
            Cell("-".join(dict.fromkeys(f"{n:,}" for n in (sizes[0], sizes[-1]))), sizes[-1]),
            Cell(", ".join(budgets)),
            Cell(board.images, tone="quiet"),
        ]
        rows.append(Row(cells))
    numbers = map(Header, ("ranked", "images"))
    texts = Header("budget", "text"), Header("dataset", "detail")
    return Table([Header("board", "name"), *numbers, *texts], rows)


def page(found: list[Board]) -> Page:
    tops = [(board, board.rankings[0]) for board in found if board.rankings]
    sections: list[Block] = [
        Section(
            f"The top of {board.title}",
            [
                boards.terms(ranked[0]),
                standings.ranking(ranked[:_TOP]),
                Text([Link(f"All {len(board.entries)} entries of this board", board.path)]),
            ],
        )
        for board, ranked in tops
    ]
    blocks: list[Block] = [
        _INTRO,
        *_finding([e for board in found for e in board.entries]),
        Section("Boards", [_overview(found), *sections]),
        boards.key(sections, (e for _, ranked in tops for e in ranked[:_TOP])),
    ]
    return Page(INDEX, TITLE, blocks)
