"""Marks that several analyses draw."""

from typing import Any

import pandas as pd

from aigibench.report import figures
from aigibench.report.figures import plain


def entry_name(table: pd.DataFrame) -> str:
    model, defense = table.iloc[0][["model", "defense"]]
    told = defense == "none" or (defense.partition(" ")[0] in model and " + " not in defense)
    return plain(model if told else f"{model}, {defense}")


def accuracy_axis(axes: Any) -> None:
    axes.set_ylim(-3, 103)
    axes.set_ylabel("accuracy (%)")
    axes.axhline(50, color=figures.GREY, linewidth=0.6, label="constant guess")


def curve(axes: Any, x: pd.Series, table: pd.DataFrame, label: str, i: int) -> None:
    """Accuracy with its 95% interval."""
    style = figures.series(i)
    axes.plot(x, 100 * table["accuracy"], label=label, **style)
    band = 100 * table["low"], 100 * table["high"]
    axes.fill_between(x, *band, color=style["color"], alpha=0.15, linewidth=0)
