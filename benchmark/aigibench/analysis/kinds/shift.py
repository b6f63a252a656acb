"""How far an attack moves the detector's features, against the budget and by its success.

This is Figure 3 of TRIM's paper. Images that the detector gets wrong unattacked are left out.
"""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from aigibench.analysis.features import logits_and_features
from aigibench.analysis.study import Record, Study
from aigibench.columns import CLEAN
from aigibench.errors import UserError
from aigibench.report import figures
from aigibench.wrappers.margin import is_right

ATTACKS = "pgd"
LEVELS = 0.25, 0.5, 1, 1.5, 2, 4, 8


def measure(study: Study) -> Iterator[Record]:
    if study.settings.get("eps") is not None or len(study.attacks) < 2:
        raise UserError("This analysis sets --eps itself, and needs an attack.")
    for model in study.models:
        for level in LEVELS:
            evaluation = study.prepare(model, eps=f"{level}/255")
            for sample in study.samples(evaluation):
                logits, features = logits_and_features(evaluation, sample.points)
                right = is_right(logits, sample.batch.fake)
                if sample.attack == CLEAN:
                    start, counted = features, right.tolist()
                    continue
                records = sample.records(fooled=~right, shift=(features - start).norm(dim=1))
                yield from (record for record, keep in zip(records, counted, strict=True) if keep)


def draw(table: pd.DataFrame) -> Figure:
    figure, (line,) = figures.panels(1, 3, width=2.4, sharex=True, sharey=True)
    for i, ((model, attack), rows) in enumerate(table.groupby(["model", "attack"], sort=False)):
        parts = {"all attacks": rows, "successful": rows[rows["fooled"]]}
        parts["failed"] = rows[~rows["fooled"]]
        for axes, (title, part) in zip(line, parts.items(), strict=True):
            shifts, style = part.groupby("eps")["shift"], figures.series(i)
            x, label = 255 * shifts.mean().index, f"{figures.plain(model)}, {attack}"
            axes.plot(x, shifts.mean(), label=label, **style)
            band = shifts.quantile(0.25), shifts.quantile(0.75)
            axes.fill_between(x, *band, color=style["color"], alpha=0.15, linewidth=0)
            axes.set(title=title, xlabel="L-inf budget (/255)", xticks=[0, 1, 2, 4, 8])
    line[0].set(ylabel="L2 feature shift\n(mean and quartiles)", yscale="log")
    figures.legend(figure, 3)
    return figure
