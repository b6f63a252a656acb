"""Histograms of the entropy and KL divergence that TRIM tests, with its thresholds.

These are Figures 4 and 6 of its paper.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from aigibench.analysis import plots
from aigibench.analysis.features import logits
from aigibench.analysis.study import Record, Study
from aigibench.columns import CLEAN
from aigibench.errors import UserError
from aigibench.report import figures
from aigibench.wrappers.margin import is_right
from aigibench_zoo.adversary import kl_divergence
from aigibench_zoo.defenses import trim

ATTACKS, DEFENSE = "pgd,square,adapt1,adapt2", "trim"
_FLOOR = 1e-40
_THRESHOLDS = {
    "entropy": (("entropy_min", "entropy window", "--"), ("entropy_max", "entropy window", "--")),
    "kl": (
        ("kl_real", "KL limit if called real", ":"),
        ("kl_fake", "KL limit if called fake", "-."),
    ),
}


def measure(study: Study) -> Iterator[Record]:
    if len(study.models) > 1 or len(study.attacks) < 2:
        raise UserError("This analysis takes one --model, and needs an attack.")
    evaluation = study.prepare(study.models[0])
    defense = evaluation.entry.defense.network
    if not (isinstance(defense, trim.Trim) and defense.denoise):
        raise UserError("This analysis shows TRIM's thresholds, so it needs --defense trim.")
    for sample in study.samples(evaluation):
        before, after = (
            logits(evaluation, x) for x in (sample.points, defense.denoise(sample.points))
        )
        fooled = torch.logical_not(is_right(before, sample.batch.fake))
        values = {"entropy": trim.entropy(before), "kl": kl_divergence(before, after)}
        for record in sample.records(logit=before, fooled=fooled, **values):
            yield record | defense.limits._asdict()


def draw(table: pd.DataFrame) -> Figure:
    attacks = table[table["attack"] != CLEAN].groupby("attack", sort=False)
    figure, grid = figures.panels(2, len(attacks), width=2.1, height=2, sharey="row")
    for line, (column, name) in zip(grid, (("entropy", "entropy"), ("kl", "KL")), strict=True):
        values = np.log10(table[column].clip(_FLOOR))
        limits = [
            (np.log10(max(table[k][0], _FLOOR)), label, dashes)
            for k, label, dashes in _THRESHOLDS[column]
        ]
        for axes, (attack, rows) in zip(line, attacks, strict=True):
            shown = [*values[table["attack"].isin([CLEAN, attack])], *(at for at, *_ in limits)]
            bins = np.histogram_bin_edges(shown, 30)
            axes.hist(values[table["attack"] == CLEAN], bins, color="#BBBBBB", label="clean")
            for fooled, label, style in (
                (True, "detector fooled", {"color": figures.VERMILION, "hatch": "////"}),
                (False, "attack failed", {"color": figures.BLUE}),
            ):
                if len(part := values[rows.index[rows["fooled"] == fooled]]):
                    axes.hist(part, bins, histtype="step", label=label, **style)
            for at, label, dashes in limits:
                axes.axvline(at, color="black", linestyle=dashes, linewidth=0.9, label=label)
            axes.set(title=attack, xlabel=rf"$\log_{{10}}$ {name} (nats)")
        line[0].set_ylabel("images")
    figure.suptitle(f"{plots.entry_name(table)}. Values below 1e-40 are drawn there.", fontsize=9)
    figures.legend(figure, 3)
    return figure
