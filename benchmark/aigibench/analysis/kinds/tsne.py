"""A t-SNE map of the features of clean and attacked images. Needs the `tsne` extra.

These are Figures 1(a) and 5 of TRIM's paper. Each panel is embedded on its own.
"""

from collections.abc import Iterator

import pandas as pd
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from aigibench.analysis import plots
from aigibench.analysis.features import logits_and_features
from aigibench.analysis.study import Record, Study
from aigibench.columns import CLEAN
from aigibench.errors import UserError
from aigibench.report import figures

ATTACKS = "pgd,square"
_MARKS = {
    (True, 0): ("clean real", figures.BLUE, "o"),
    (True, 1): ("clean fake", figures.VERMILION, "s"),
    (False, 0): ("attacked real", figures.SKY, "+"),
    (False, 1): ("attacked fake", "black", "x"),
}


def measure(study: Study) -> Iterator[Record]:
    for model in study.models:
        evaluation = study.prepare(model)
        if evaluation.images.n < 4:
            raise UserError("A map needs at least 4 images.")
        seen = [
            (sample.records(), logits_and_features(evaluation, sample.points)[1].cpu())
            for sample in study.samples(evaluation)
        ]
        for panel in study.attacks[1:] or [CLEAN]:
            parts = [part for part in seen if part[0][0]["attack"] in (CLEAN, panel)]
            features = torch.cat([features for _, features in parts]).numpy()
            perplexity = min(30, (len(features) - 1) / 3)
            mapped = TSNE(perplexity=perplexity, init="random", random_state=evaluation.run.seed)
            records = (record for some, _ in parts for record in some)
            for record, (x, y) in zip(records, mapped.fit_transform(features), strict=True):
                yield record | {"panel": panel, "x": x, "y": y}


def draw(table: pd.DataFrame) -> Figure:
    panels = table.groupby(["model", "panel"], sort=False)
    figure, grid = figures.panels(table["model"].nunique(), table["panel"].nunique(), height=3)
    for axes, ((_, panel), rows) in zip(grid.flat, panels, strict=True):
        for (clean, label), (name, colour, marker) in _MARKS.items():
            if len(part := rows[((rows["attack"] == CLEAN) == clean) & (rows["label"] == label)]):
                style = {"c": colour, "marker": marker, "s": 12, "linewidths": 0 if clean else 0.7}
                axes.scatter(part["x"], part["y"], label=name, alpha=0.8, **style)
        title = f"{plots.entry_name(rows)}: {panel}"
        axes.set(title=title, xlabel="t-SNE 1", ylabel="t-SNE 2", xticks=[], yticks=[])
    figures.legend(figure)
    return figure
