"""All pages: the index, the boards, the entries and the papers' own figures."""

from pathlib import Path

from aigibench.errors import read_toml
from aigibench.report import boards, catalog, entry_page
from aigibench.report.pages import Block, Cell, Heading, Page, Table, Text


def _reported(path: Path) -> Page:
    file = read_toml(path)
    blocks: list[Block] = [
        Text(
            "Accuracy in percent, as the papers print it. aigibench measured none of these. Their "
            "images, weights and attacks are not those of the boards."
        )
    ]
    for table in file["table"]:
        rows = [
            [Cell(cell) if isinstance(cell, str) else Cell(f"{cell:g}", cell) for cell in row]
            for row in table["rows"]
        ]
        source = Text(f"From: {file['sources'][table['source']]}. {table['note']}")
        blocks += [Heading(table["title"]), source, Table(table["headers"], rows)]
    return Page("reported", "Reported by the papers", blocks)


def pages(results: Path | None, published: Path | None) -> list[Page]:
    found = boards.of(catalog.entries(results, published))
    file = published and published.with_name("reported.toml")
    reported = [_reported(file)] if file and file.exists() else []
    return [
        boards.index(found, reported),
        *(board.page() for board in found),
        *reported,
        *(entry_page.page(entry, board) for board in found for entry in board.entries),
    ]
