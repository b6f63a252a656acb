"""What a page is made of, whether it becomes Markdown or HTML. All text is plain text.

A link is a page's path, a file of the repository from its root (`/docs/findings.md`), or an
`https://` address. The first two may end in `#section`.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

INDEX = "index"


class Link(NamedTuple):
    text: str
    to: str


Words = str | Sequence[str | Link]


class Text(NamedTuple):
    words: Words


class Terms(NamedTuple):
    """Names, and what each means."""

    meanings: dict[str, Words]


class Commands(NamedTuple):
    lines: Sequence[str]
    language: str = "sh"


class Cell(NamedTuple):
    text: str
    value: float | None = None  # to sort by
    link: str = ""
    strong: bool = False
    aside: str = ""  # follows the text in brackets
    tone: Literal["", "quiet", "good", "warning", "pair"] = ""


class Header(NamedTuple):
    text: str
    # A phone keeps the `name` in view, and shows each `detail` under it.
    role: Literal["name", "detail", "text", "number", "place"] = "number"
    hint: str = ""


class Row(NamedTuple):
    cells: Sequence[Cell]
    words: str = ""  # that the filter finds it by
    entry: str = ""  # the same in every row and dot of one entry
    tone: Literal["", "guess", "open", "closed"] = ""
    apart: bool = False  # whether it is clearly below every row above it


class Table(NamedTuple):
    headers: Sequence[Header]
    rows: Sequence[Row]


class Bar(NamedTuple):
    label: str
    accuracy: float
    low: float
    high: float
    aside: str


class Ladder(NamedTuple):
    """Each entry's accuracy against one attacker after another."""

    caption: Words
    entries: Sequence[tuple[Link, Sequence[Bar]]]


class Point(NamedTuple):
    x: float
    y: float
    entry: Link
    ranked: bool


class Plot(NamedTuple):
    across: str
    up: str
    note: str
    points: Sequence[Point]


class Filter(NamedTuple):
    """The box that narrows down a page's rows and dots."""

    noun: str
    example: str


class Downloads(NamedTuple):
    """The site's files of data."""


class Html(NamedTuple):
    """A page of the manual. This alone is markup."""

    markup: str


class SiteOnly(NamedTuple):
    """What Markdown cannot show, or has on another page."""

    blocks: Sequence["Block"]


class Section(NamedTuple):
    title: str
    blocks: Sequence["Block"]


Block = (
    (Text | Terms | Commands | Table | Ladder | Section | SiteOnly)
    | (Plot | Filter | Downloads | Html)  # these four only occur inside `SiteOnly`
)


class Page(NamedTuple):
    path: str  # without a suffix
    title: str
    blocks: Sequence[Block]


def anchor(title: str) -> str:
    """As GitHub names a heading."""
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def is_outside(link: str) -> bool:
    return link.startswith(("https://", "http://"))


def to_top(path: str) -> str:
    """The way from a page up to the folder of the index."""
    return "../" * path.count("/")
