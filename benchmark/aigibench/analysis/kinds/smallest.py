"""Accuracy against the size of the smallest 8-bit change that flips each image, as a PSNR.

One search for each image gives the whole curve. `--grid` sets the budgets, in dB.
"""

import math
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from aigibench.analysis import plots
from aigibench.analysis.study import Record, Study, accuracy
from aigibench.columns import CLEAN, SMALLEST
from aigibench.errors import UserError, blaming
from aigibench.report import figures
from aigibench.results.totals import total

ATTACKS = SMALLEST
TAKES = "grid", "defenses"
GRID = range(90, 19, -5)


def measure(study: Study) -> Iterator[Record]:
    with blaming("--grid is a list of PSNRs in dB, such as 60,50,40"):
        grid = sorted(set(map(float, study.own.get("grid", GRID))), reverse=True)
    if not all(0 < budget < math.inf for budget in grid) or study.attacks != (CLEAN, SMALLEST):
        raise UserError("This track takes no --attacks, and its PSNRs are above 0.")
    for model in study.models:
        for defense in study.own.get("defenses", [study.settings["defense"]]):
            result = study.evaluate(model, defense=defense)
            if result.unattacked:
                raise UserError(f"{result.run.model} gives this search no gradient.")
            rows, sizes = {(row.attack, row.position): row for row in result.rows}, result.psnr
            for budget in grid:
                within = (SMALLEST if sizes.get(p, 0) >= budget else CLEAN for p in range(result.n))
                found = total(SMALLEST, [rows[attack, p] for p, attack in enumerate(within)])
                yield accuracy(result.run, found) | {
                    "psnr": budget,
                    "median_psnr": result.median_psnr,
                }


def draw(table: pd.DataFrame) -> Figure:
    figure, ((axes,),) = figures.panels(1, 1, width=5.5, height=3.2)
    for i, (_, entry) in enumerate(table.groupby("run_id", sort=False)):
        median = entry["median_psnr"].iloc[0]
        label = plots.entry_name(entry) + ("" if pd.isna(median) else f" (median {median:.1f} dB)")
        plots.curve(axes, entry["psnr"], entry, label, i)
    plots.accuracy_axis(axes)
    axes.set_xlabel("budget as a PSNR (dB): larger changes are to the right")
    axes.invert_xaxis()
    figures.legend(figure, 1)
    return figure
