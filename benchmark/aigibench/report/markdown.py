"""Pages as Markdown."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from aigibench import files
from aigibench.report import boards, book, catalog
from aigibench.report.pages import (
    Block,
    Cell,
    Commands,
    Heading,
    Page,
    Table,
    Text,
    relative,
)

_MARK = "<!-- Rendered by `aigibench leaderboard --write`. Do not edit. -->"
_MARKUP = re.compile(r"[\\`*\[\]<>|~$#!@]|&(?=\S*;)|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def escape(text: str) -> str:
    """Users' names stay text: no markup, link, formula, emoji or new cell."""
    return _MARKUP.sub(lambda m: f"&#{ord(m[0])};", " ".join(text.split()))


def _cell(cell: Cell, page: Page | None) -> str:
    text = escape(cell.text)
    text = f"**{text}**" if cell.strong else text
    if cell.link and page:
        text = f"[{text}]({relative(cell.link, page, '.md', 'README')})"
    return f"{text} {escape(cell.aside)}".strip()


def table(block: Table, page: Page | None = None) -> str:
    rows = [[_cell(cell, page) for cell in row] for row in block.rows]
    if block.baseline is not None:
        rows[block.baseline] = [f"*{cell}*" if cell else "" for cell in rows[block.baseline]]
    width = len(block.headers or rows[0])
    lines = [block.headers or [""] * width, ["---"] * width, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def blocks(parts: Iterable[Block], page: Page | None, level: int) -> Iterator[str]:
    for block in parts:
        if isinstance(block, Table):
            yield table(block, page)
        elif isinstance(block, Heading):
            yield f"{'#' * level} {escape(block.text)}"
        elif isinstance(block, Text):
            yield escape(block.text)
        elif isinstance(block, Commands):
            code = "\n".join(block.lines)
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
            yield f"{fence}sh\n{code}\n{fence}"


def render(results: str | Path, published: Path | None = None) -> str:
    """Every board in one document."""
    parts = ["# Leaderboard", boards.INTRO.text]
    for board in boards.of(catalog.entries(Path(results), published), with_ids=True):
        parts += [f"## {escape(board.title)}", *blocks(board.blocks(), None, 3)]
    return "\n\n".join(parts) + "\n"


def changes(folder: Path) -> dict[Path, str | None]:
    """The pages of a `leaderboards` folder that a fresh render would write, or delete (None)."""
    fresh: dict[Path, str | None] = {}
    for page in book.pages(None, folder.absolute() / "results"):
        parts = [_MARK, f"# {escape(page.title)}", *blocks(page.blocks, page, 2)]
        path = folder / relative(page.path, page._replace(path=""), ".md", "README")
        fresh[path] = "\n\n".join(parts) + "\n"
    old = {path: path.read_text(encoding="utf-8") for path in folder.rglob("*.md")}
    gone = {path: None for path, text in old.items() if text.startswith(_MARK)}
    return {path: text for path, text in (gone | fresh).items() if old.get(path) != text}


def write(folder: Path) -> None:
    for path, text in changes(folder).items():
        if text is None:
            path.unlink()
        else:
            files.write_text(path, text)
