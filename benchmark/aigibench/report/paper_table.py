"""A paper's table as LaTeX, Markdown or CSV."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from aigibench.errors import UserError, unknown
from aigibench.report import export, markdown
from aigibench.results.paper_table import PaperTable, Section, collect, group_of


def _rows(
    attacks: Sequence[str], section: Section, decimals: int, text: Callable[[str], str], bold: str
) -> Iterator[list[str]]:
    """A detector is named once. The best of a column is the best as it is printed."""

    def printed(value: float) -> str:
        return f"{100 * value:.{decimals}f}"

    def rivals(attack: str) -> list[str]:
        return [printed(line.cells[attack].value) for line in section.lines if attack in line.cells]

    # Where all are equal, none is the best.
    best = {a: max(rivals(a), key=float) for a in attacks if len(set(rivals(a))) > 1}
    for model, lines in groupby(section.lines, lambda line: line.model):
        for i, line in enumerate(lines):
            row = ["" if i else text(model), text(line.defense), str(line.n)]
            for attack in attacks:
                figure = printed(cell.value) if (cell := line.cells.get(attack)) else "--"
                figure = bold % figure if figure == best.get(attack) else figure
                row.append(figure + (f" (n={cell.n})" if cell and cell.n != line.n else ""))
            yield row


def _latex(found: PaperTable, decimals: int) -> str:
    width, spans, rules, first = 3 + len(found.attacks), ["", "", ""], "", 4
    for group, members in groupby(found.attacks, group_of):
        size = len(list(members))
        spans.append(rf"\multicolumn{{{size}}}{{c}}{{{group}}}")
        rules += rf"\cmidrule(lr){{{first}-{first + size - 1}}}" * bool(group)
        first += size
    headers = "detector", "defense", "$n$", *map(export.latex_text, found.attacks)
    lines = [rf"\begin{{tabular}}{{ll{'r' * (width - 2)}}}", r"\toprule"]
    lines += [" & ".join(spans) + rf" \\ {rules}", " & ".join(headers) + r" \\"]
    for section in found.sections:
        title = export.latex_text(section.title)
        lines += [r"\midrule", rf"\multicolumn{{{width}}}{{l}}{{\emph{{{title}}}}} \\"]
        for i, row in enumerate(
            _rows(found.attacks, section, decimals, export.latex_text, r"\textbf{%s}")
        ):
            lines += [r"\addlinespace"] * bool(i and row[0]) + [" & ".join(row) + r" \\"]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _markdown(found: PaperTable, decimals: int) -> str:
    headers = ["detector", "defense", "n", *map(markdown.escape, found.attacks)]
    ruler, parts = ["---", "---", *["--:"] * (len(headers) - 2)], []
    for section in found.sections:
        rows = headers, ruler, *_rows(found.attacks, section, decimals, markdown.escape, "**%s**")
        lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        parts.append(f"**{markdown.escape(section.title)}**\n\n{lines}")
    return "\n".join(parts)


def _csv(found: PaperTable, decimals: int) -> str:
    """Every figure is a plain number, with its number of images in a column of its own."""
    headers = ["setting", "detector", "defense", *found.attacks, *(f"n {a}" for a in found.attacks)]
    rows = []
    for section in found.sections:
        for line in section.lines:
            cells = list(map(line.cells.get, found.attacks))
            figures = (cell and export.fixed(100 * cell.value, decimals) for cell in cells)
            rows.append(
                [section.title, line.model, line.defense, *figures, *(c and c.n for c in cells)]
            )
    return export.as_csv(headers, rows)


_FORMATS = {"markdown": _markdown, "latex": _latex, "csv": _csv}


def table(*runs: str, format: str = "markdown", decimals: int = 1, **selection: Any) -> str:
    """The keywords are the flags of `aigibench table`. Figures are percentages."""
    if format not in _FORMATS:
        raise unknown("format", format, _FORMATS)
    if decimals not in range(7):
        raise UserError(f"--decimals is a whole number from 0 to 6, not {decimals!r}.")
    return _FORMATS[format](collect(runs, **selection), decimals)
