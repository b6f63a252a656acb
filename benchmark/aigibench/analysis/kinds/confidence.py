"""The probability of "fake" that the detector gives to real and to fake images.

This is Figure 1(b) of TRIM's paper. A collapsed detector gives both the same.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from aigibench.analysis import plots
from aigibench.analysis.features import logits
from aigibench.analysis.study import Record, Study
from aigibench.report import figures

ATTACKS = "pgd"


def measure(study: Study) -> Iterator[Record]:
    for model in study.models:
        evaluation = study.prepare(model)
        for sample in study.samples(evaluation):
            logit = logits(evaluation, sample.points)
            yield from sample.records(logit=logit, p_fake=logit.double().sigmoid())


def draw(table: pd.DataFrame) -> Figure:
    panels = table.groupby(["model", "attack"], sort=False)
    shape = table["model"].nunique(), table["attack"].nunique()
    figure, grid = figures.panels(*shape, height=2.2, sharey="row")
    bins = np.linspace(0, 1, 26)
    for axes, ((_, attack), rows) in zip(grid.flat, panels, strict=True):
        real, fake = (rows["p_fake"][rows["label"] == label] for label in (0, 1))
        axes.hist(real, bins, color=figures.SKY, label="real images")
        style = {"color": figures.VERMILION, "histtype": "step", "hatch": "////"}
        axes.hist(fake, bins, label="fake images", **style)
        title = f"{plots.entry_name(rows)}: {attack}"
        axes.set(title=title, xlabel='probability of "fake"', ylabel="images")
    figures.legend(figure)
    return figure
