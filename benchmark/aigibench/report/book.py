"""All pages, and the menu that leads to them."""

from pathlib import Path
from typing import NamedTuple

from aigibench.report import boards, catalog, entry_page, front, guide, reported
from aigibench.report.pages import INDEX, Link, Page


class Book(NamedTuple):
    pages: list[Page]  # the front page first
    menu: list[Link]


def of(results: Path | None, published: Path | None, repository: str = "") -> Book:
    entries = catalog.entries(results, published)
    found, how = boards.of(entries), guide.page(repository)
    file = published and published.with_name("reported.toml")
    papers = [reported.page(file, entries)] if file and file.exists() else []
    pages = [front.page(found), *(board.page() for board in found), *papers, how]
    pages += [entry_page.page(entry, board) for board in found for entry in board.entries]
    menu = [
        Link("Boards", f"{INDEX}#boards"),
        *(Link("Papers' figures", page.path) for page in papers),
        Link("Findings", "/docs/findings.md"),
        Link("Docs", "/README.md#documentation"),
        *(Link(t, f"{how.path}#{t.lower()}") for t in ("Install", "Submit", "Cite", "Download")),
    ]
    return Book(pages, menu + [Link("Source", repository)] * bool(repository))
