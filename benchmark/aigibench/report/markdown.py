"""Pages as Markdown."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from aigibench import files
from aigibench.report import boards, book, catalog
from aigibench.report.pages import (
    INDEX,
    Block,
    Cell,
    Commands,
    Header,
    Ladder,
    Link,
    Page,
    Row,
    Section,
    Table,
    Terms,
    Text,
    Words,
    is_outside,
    to_top,
)
from aigibench.report.text import percent

_MARK = "<!-- Rendered by `aigibench leaderboard --write`. Do not edit. -->"
# A sign that is harmless where it stands is left alone, since people read this in terminals too.
_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~$] | &(?=\S*;) | (?<![^\W_])_ | _(?![^\W_]) | !$
    | \#(?=\#*$) | ^\#(?=\#*\s)                             # the ends of a heading
    | :(?=//|[\w+-]+:) | (?<=www)\. | (?<!\w)@ | @(?=[\w-]+\.)  # links, emoji and mentions""",
    re.VERBOSE,
)


def escape(text: str) -> str:
    """Users' names stay text: no markup, link, formula, emoji or new cell."""
    return _inline(" ".join(text.split()))


def _inline(text: str) -> str:
    return _MARKUP.sub(lambda m: f"&#{ord(m[0])};", re.sub(r"\s+", " ", text))


def _file(path: str) -> str:
    return f"{'README' if path == INDEX else path}.md"


def _linked(markup: str, link: str, page: Page | None) -> str:
    """A document that stands alone has no other page to link to."""
    if is_outside(link):
        return f"[{markup}]({quote(link, safe=':/?=&#%')})"
    if not (link and page):
        return markup
    path, sign, section = link.partition("#")
    file = f"..{path}" if path.startswith("/") else _file(path)
    return f"[{markup}]({to_top(page.path)}{file}{sign}{section})"


def _words(words: Words, page: Page | None) -> str:
    return "".join(
        _linked(escape(part.text), part.to, page) if isinstance(part, Link) else _inline(part)
        for part in ([words] if isinstance(words, str) else words)
    ).strip()


def _cell(cell: Cell, page: Page | None) -> str:
    text = escape(cell.text)
    text = _linked(f"**{text}**" if cell.strong else text, cell.link, page)
    return f"{text} ({escape(cell.aside)})" if cell.aside else text


def table(block: Table, page: Page | None = None) -> str:
    lines = [[header.text for header in block.headers], ["---"] * len(block.headers)]
    for row in block.rows:
        cells = [_cell(cell, page) for cell in row.cells]
        lines.append([f"*{cell}*" if cell and row.tone == "guess" else cell for cell in cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _as_table(ladder: Ladder) -> Table:
    labels = [
        bar.label for _, bars in sorted(ladder.entries, key=lambda e: -len(e[1])) for bar in bars
    ]
    headers, rows = list(dict.fromkeys(labels)), []
    for entry, bars in ladder.entries:
        cells = {bar.label: Cell(percent(bar.accuracy), aside=bar.aside) for bar in bars}
        figures = (cells.get(label, Cell("-")) for label in headers)
        rows.append(Row([Cell(entry.text, link=entry.to), *figures]))
    return Table([*map(Header, ["entry", *headers])], rows)


def blocks(parts: Iterable[Block], page: Page | None, level: int) -> Iterator[str]:
    for block in parts:
        match block:
            case Section(title, inner):
                yield f"{'#' * level} {escape(title)}"
                yield from blocks(inner, page, level + 1)
            case Text(words):
                yield _words(words, page)
            case Terms(meanings):
                yield "\n".join(
                    f"- **{escape(k)}**: {_words(v, page)}" for k, v in meanings.items()
                )
            case Table():
                yield table(block, page)
            case Ladder():
                yield table(_as_table(block), page)
                yield _words(block.caption, page)
            case Commands(lines, language):
                code = "\n".join(lines)
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
                yield f"{fence}{language}\n{code}\n{fence}"


def render(results: str | Path, published: Path | None = None) -> str:
    """Every board in one document."""
    parts = ["# Leaderboard", "How often each detector is right, in percent."]
    for board in boards.of(catalog.entries(Path(results), published), with_ids=True):
        parts += blocks([Section(board.title, board.blocks())], None, 2)
    return "\n\n".join(parts) + "\n"


def changes(folder: Path) -> dict[Path, str | None]:
    """The pages of a `leaderboards` folder that a fresh render would write, or delete (None)."""
    fresh: dict[Path, str | None] = {}
    pages, menu = book.of(None, folder.absolute() / "results")
    for page in pages:
        links = " · ".join(_words([link], page) for link in menu)
        parts = [_MARK, f"# {escape(page.title)}", *[links] * ("/" not in page.path)]
        parts += blocks(page.blocks, page, 2)
        fresh[folder / _file(page.path)] = "\n\n".join(parts) + "\n"
    old = {path: path.read_text(encoding="utf-8") for path in folder.rglob("*.md")}
    gone = {path: None for path, text in old.items() if text.startswith(_MARK)}
    return {path: text for path, text in (gone | fresh).items() if old.get(path) != text}


def write(folder: Path) -> None:
    for path, text in changes(folder).items():
        if text is None:
            path.unlink()
        else:
            files.write_text(path, text)
