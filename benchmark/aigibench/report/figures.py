"""One look for every figure. Series differ in line and marker as well as in colour."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from aigibench import files

# Okabe & Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = COLOURS = (
    *("#0072B2", "#D55E00", "#009E73"),
    *("#E69F00", "#CC79A7", "#56B4E9"),
)
GREY = "#666666"

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "savefig.dpi": 200,
}


def plain(text: object) -> str:
    """A user's name, never a formula."""
    return str(text).replace("$", r"\$")


def series(i: int) -> dict[str, Any]:
    return {
        "color": COLOURS[i % 6],
        "marker": "os^Dv"[i % 5],
        "linestyle": ("-", "--", ":", "-.")[i % 4],
    }


def panels(rows: int, across: int, width: float = 3.2, height: float = 2.6, **shared: Any) -> Any:
    """The figure, and its axes as a table. The sizes are one panel's, in inches."""
    figure = Figure((max(4.6, across * width), rows * height + 0.7), layout="constrained")
    return figure, figure.subplots(rows, across, squeeze=False, **shared)


def legend(figure: Figure, across: int = 4) -> None:
    """One legend below all panels."""
    found: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        found.update(zip(labels, handles, strict=True))
    figure.legend(list(found.values()), list(found), loc="outside lower center", ncols=across)


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE):
        yield


def save(figure: Figure, path: Path) -> None:
    with files.atomic(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:], bbox_inches="tight")
