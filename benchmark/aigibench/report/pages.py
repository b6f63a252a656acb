"""What a page is made of, whether it becomes Markdown or HTML. All text is plain text."""

from collections.abc import Sequence
from typing import NamedTuple


class Cell(NamedTuple):
    text: str
    value: float | None = None  # to sort by
    link: str = ""  # a page's path
    strong: bool = False
    aside: str = ""  # follows the text, in smaller type


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    baseline: int | None = None  # the row that is no entry, but the constant guess


class Heading(NamedTuple):
    text: str


class Text(NamedTuple):
    text: str


class Commands(NamedTuple):
    lines: Sequence[str]


class Point(NamedTuple):
    x: float
    y: float
    name: str
    link: str
    ranked: bool


class Plot(NamedTuple):
    """Worst-case accuracy against another. Only the site draws it."""

    across: str
    note: str
    points: Sequence[Point]


Block = Table | Heading | Text | Commands | Plot


class Page(NamedTuple):
    path: str  # without a suffix
    title: str
    blocks: Sequence[Block]


INDEX = "index"


def relative(link: str, page: Page, suffix: str, index: str = INDEX) -> str:
    return "../" * page.path.count("/") + (index if link == INDEX else link) + suffix
