"""Accuracy on clean and attacked images after JPEG and blur, with and without the defense.

This is Figure 7 of TRIM's paper. The attacker does not know of the degradation.
"""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from aigibench import columns
from aigibench.analysis import plots
from aigibench.analysis.study import Record, Study, accuracy
from aigibench.entries import defenses
from aigibench.report import figures

ATTACKS = "pgd"
LEVELS = {"jpeg": range(100, 49, -10), "blur": range(1, 11)}
_AXES = {"jpeg": "JPEG quality", "blur": "blur sigma (px)"}


def measure(study: Study) -> Iterator[Record]:
    wanted = [f"{a}+{kind}-{i}" for a in study.attacks for kind in LEVELS for i in LEVELS[kind]]
    defense = study.settings["defense"]
    alone = defense == "none" or defenses.is_trained(defense)
    for model in study.models:
        for changes in [{}] if alone else [{"defense": "none", "options": None}, {}]:
            result = study.evaluate(model, attacks=wanted, **changes)
            for name, total in result.totals.items():
                if parts := columns.degraded(name):
                    keys = "attack", "degradation", "level"
                    yield accuracy(result.run, total) | dict(zip(keys, parts, strict=True))


def draw(table: pd.DataFrame) -> Figure:
    models = table.groupby("model", sort=False)
    figure, grid = figures.panels(len(models), 2, sharey=True)
    for line, (model, rows) in zip(grid, models, strict=True):
        for axes, kind in zip(line, LEVELS, strict=True):
            curves = rows[rows["degradation"] == kind].groupby(["defense", "attack"], sort=False)
            for i, ((defense, attack), part) in enumerate(curves):
                label = f"{attack}, {'no defense' if defense == 'none' else figures.plain(defense)}"
                plots.curve(axes, part["level"], part, label, i)
            plots.accuracy_axis(axes)
            axes.set(title=figures.plain(model), xlabel=_AXES[kind], xticks=LEVELS[kind])
        line[0].invert_xaxis()
    figures.legend(figure, 3)
    return figure
