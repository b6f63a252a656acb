"""Accuracy against the budget, at 1, 2, 4 and 8/255 unless --grid gives others.

An image that was broken within a smaller budget stays broken at every larger one.
"""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from aigibench.analysis import plots
from aigibench.analysis.study import Record, Study, accuracy
from aigibench.columns import CLEAN
from aigibench.errors import UserError
from aigibench.report import figures
from aigibench.results.schema import Row
from aigibench.results.totals import total
from aigibench.threat_model import parse_eps

ATTACKS = "pgd,worst_case"
TAKES = ("grid",)
GRID = "1/255", "2/255", "4/255", "8/255"


def measure(study: Study) -> Iterator[Record]:
    if study.settings.get("eps") is not None or len(study.attacks) < 2:
        raise UserError("This track sets --eps itself, and needs an attack.")
    grid = sorted({parse_eps(eps) for eps in study.own.get("grid", GRID)} - {0}) or [0]
    for model in study.models:
        worst: dict[str, dict[int, Row]] = {attack: {} for attack in study.attacks[1:]}
        for eps in grid:
            result = study.evaluate(model, eps=eps)
            for attack, rows in worst.items():
                if eps == grid[0]:
                    yield accuracy(result.run, result.totals[CLEAN]) | {"attack": attack, "eps": 0}
                for row in (row for row in result.rows if row.attack == attack):
                    rows[row.position] = min(row, rows.get(row.position, row), key=lambda r: r.pick)
                yield accuracy(result.run, total(attack, list(rows.values())))


def draw(table: pd.DataFrame) -> Figure:
    entries = table.groupby(["model", "defense"], sort=False)
    figure, (line,) = figures.panels(1, len(entries), sharey=True)
    for axes, (_, entry) in zip(line, entries, strict=True):
        for i, (attack, rows) in enumerate(entry.groupby("attack", sort=False)):
            plots.curve(axes, 255 * rows["eps"], rows, str(attack), i)
        plots.accuracy_axis(axes)
        axes.set(
            title=plots.entry_name(entry),
            xlabel="L-inf budget (/255)",
            xticks=255 * entry["eps"].unique(),
        )
    figures.legend(figure)
    return figure
