"""Weights and thresholds from one dataset, tested on the generators of others (--on).

This is Table 4 of TRIM's paper.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from aigibench.analysis import plots
from aigibench.analysis.study import Record, Study, accuracy
from aigibench.data.dataset import Dataset
from aigibench.engine.prepare import prepare
from aigibench.errors import UserError
from aigibench.report import figures

ATTACKS = "pgd,worst_case"
TAKES = ("on",)


def measure(study: Study) -> Iterator[Record]:
    if "on" not in study.own:
        raise UserError("Name the datasets to test on, as --on NAME, NAME=PATH or PATH.")
    given = study.settings
    home = Dataset(given["dataset"], given.get("data"), given.get("fake_label"))
    others: list[Record] = []
    for text in study.own["on"]:
        name, _, data = (text, "", "") if Path(text).exists() else text.partition("=")
        others.append({"dataset": name, "data": data or None, "validation": home})
    for model in study.models:
        detector = prepare(model, **study.settings).entry.detector
        loaded: Record = {"checkpoint": None, "fake_class": None}
        for other in others:  # before any long work
            prepare(detector, **study.settings | other | loaded)
        protocol = given.get("protocol") or home.spec.protocol
        for other in [{}, *others]:
            result = study.evaluate(detector, protocol=protocol, **other, **loaded)
            for generator, totals in (result.generators or {"": result.totals}).items():
                place = {"trained_on": home.name, "generator": generator}
                yield from (accuracy(result.run, totals[a]) | place for a in study.attacks)


def draw(table: pd.DataFrame) -> Figure:
    table = table.assign(place=(table["dataset"] + "\n" + table["generator"]).str.strip())
    models, places = table.groupby("model", sort=False), table["place"].unique()
    figure, grid = figures.panels(len(models), 1, width=1 + 0.9 * len(places))
    for (axes,), (_, entry) in zip(grid, models, strict=True):
        attacks = entry.groupby("attack", sort=False)
        width = 0.8 / len(attacks)
        for i, (attack, rows) in enumerate(attacks):
            y, low, high = (100 * rows[key].to_numpy() for key in ("accuracy", "low", "high"))
            x = np.arange(len(rows)) + (i + 0.5) * width - 0.4
            style = {"color": figures.COLOURS[i % 6], "hatch": ("", "//", "..", "xx")[i % 4]}
            bars = axes.bar(x, y, width, yerr=(y - low, high - y), label=attack, **style)
            axes.bar_label(bars, fmt="%.0f", fontsize=8)
        plots.accuracy_axis(axes)
        axes.set_ylim(0, 110)
        axes.set_xticks(range(len(places)), map(figures.plain, places))
        source = figures.plain(entry["trained_on"].iloc[0])
        axes.set(title=f"{plots.entry_name(entry)}; fixed on {source}", xlabel="tested on")
    figures.legend(figure)
    return figure
