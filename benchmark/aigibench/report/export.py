"""A query's rows as CSV or LaTeX. Text stays text in a spreadsheet and in a paper."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

Rows = Iterable[Sequence[object]]

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # these two would be read as part of the line break before them
    "*": "{*}",
} | {symbol: "\\" + symbol for symbol in "&%$#_{}"}


def _flat(cell: object) -> object:
    return ", ".join(map(str, cell)) if isinstance(cell, list) else cell


def fixed(value: float, decimals: int) -> Decimal:
    """A number that keeps its trailing zeros."""
    return Decimal(f"{value:.{decimals}f}")


def latex_text(text: object) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in " ".join(str(text).split()))


def as_csv(headers: Sequence[str], rows: Rows) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def safe(cell: object) -> object:
        return (
            f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
        )

    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([safe(_flat(cell)) for cell in row] for row in (headers, *rows))
    return text.getvalue()


def as_latex(headers: Sequence[str], rows: Rows) -> str:
    """A `tabular` for the booktabs package."""

    def safe(cell: object) -> str:
        text = "--" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else _flat(cell)
        return latex_text(text)

    table = [list(row) for row in rows]
    numeric = [any(isinstance(row[i], int | float) for row in table) for i in range(len(headers))]
    head, *body = (" & ".join(map(safe, row)) + r" \\" for row in (headers, *table))
    start = r"\begin{tabular}{" + "".join("r" if number else "l" for number in numeric) + "}"
    return "\n".join(
        [start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    )
