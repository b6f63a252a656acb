"""Plain tables in the terminal. Cells are text, never markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table


def console() -> Console:
    screen = Console(markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = 1000  # a pipe gets whole lines
    return screen


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> Table:
    columns = (Column(header, overflow="fold") for header in headers)
    made = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        made.add_row(*("-" if cell is None else str(cell) for cell in row))
    return made
