"""Mutual information between features and labels during adversarial training.

This is Figure 2 of TRIM's paper, estimated as in its appendix C.2: I(Z;Y) is H(Y) less the
cross-entropy on clean images, I(Z~;Y) the same on attacked ones, and I(dZ;Y|Z) their difference.
These are lower bounds, so they can be negative. No checkpoint is kept.
"""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from aigibench import devices, randomness
from aigibench.analysis import plots
from aigibench.analysis.study import Record, Study
from aigibench.entries import defenses
from aigibench.errors import UserError
from aigibench.progress import bars
from aigibench.report import figures
from aigibench.threat_model import parse_eps
from aigibench.training.batches import Batches
from aigibench.training.loop import fit
from aigibench.training.plan import plan
from aigibench_zoo.adversary import EPS, clean_loss, evaluating, pgd

ATTACKS, DEFENSE, TAKES = "pgd", "pgd-at", ("epochs",)
_MEASUREMENTS = 50
_CURVES = {
    "clean": "$I(Z;Y)$",
    "attacked": r"$I(\tilde{Z};Y)$",
    "shift": r"$I(\Delta Z;Y\mid Z)$",
}


def measure(study: Study) -> Iterator[Record]:
    for model in study.models:
        if not isinstance(model, str) or study.attacks[1:] != ("pgd",):
            raise UserError("This analysis trains a model by its name, and attacks it with PGD.")
        yield from _train(model, study)


def _train(model: str, study: Study) -> list[Record]:
    given = {key: value for key, value in study.settings.items() if value is not None}
    defense, options = given.pop("defense"), given.pop("options", {})
    device, skip_broken = devices.choose(given.pop("device", None)), given.pop("skip_broken", False)
    eps = parse_eps(given.pop("eps", options.get("eps", EPS)))
    loss_of = defenses.training_loss(defense, options)
    source, training, _, initial, recipe = plan(model, defense=defense, **given, **study.own)
    batches = Batches(training, initial.blueprint.preprocess, recipe.batch_size, skip_broken)
    shares = torch.tensor(training["label"].to_pylist()).bincount() / len(training)
    entropy = -(shares * shares.log()).sum().item()
    about = {"model": model, "defense": defenses.with_options(defense, options), "eps": eps}
    every, steps = max(1, recipe.epochs * len(batches) // _MEASUREMENTS), count()
    found: list[Record] = []

    def watched(detector: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
        """Each batch is measured before it is trained on."""
        if (step := next(steps)) % every == 0:
            with randomness.seeded(step), evaluating(detector), torch.no_grad():
                both = x, pgd(detector, x, labels, eps, eps / 4, 10)
                clean, attacked = (entropy - clean_loss(detector, z, labels).item() for z in both)
            values = {"clean": clean, "attacked": attacked, "shift": attacked - clean}
            found.append(about | {"dataset": source.name, "step": step} | values)
        return loss_of(detector, x, labels)

    with TemporaryDirectory() as folder, randomness.seeded(0), bars(study.progress) as shown:
        fit(
            initial.detector,
            batches,
            recipe,
            loss_of=watched,
            after_epoch=lambda epoch, loss: None,
            state_file=Path(folder, "state"),
            device=device,
            progress=shown,
        )
    return found


def draw(table: pd.DataFrame) -> Figure:
    entries = table.groupby("model", sort=False)
    figure, (line,) = figures.panels(1, len(entries), sharey=True)
    for axes, (_, entry) in zip(line, entries, strict=True):
        for i, (column, label) in enumerate(_CURVES.items()):
            axes.plot(entry["step"], entry[column], label=label, **figures.series(i), markevery=5)
        axes.axhline(0, color=figures.GREY, linewidth=0.6)
        axes.set(title=plots.entry_name(entry), xlabel="training step", ylabel="estimate (nats)")
    figures.legend(figure)
    return figure
