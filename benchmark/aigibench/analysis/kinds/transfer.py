"""Images crafted on each --model and shown to every other, as a matrix."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from tempfile import TemporaryFile

import pandas as pd
import torch
from matplotlib.figure import Figure

from aigibench.analysis.study import Record, Study, accuracy
from aigibench.attacks import registry
from aigibench.columns import CLEAN
from aigibench.engine.cache import CandidateCache
from aigibench.engine.executor import start
from aigibench.errors import UserError
from aigibench.report import figures
from aigibench.results.schema import Row
from aigibench.results.totals import total

ATTACKS = "pgd"


def measure(study: Study) -> Iterator[Record]:
    """The candidates wait on disk, so that one model at a time is on the device."""
    each = [study.prepare(model) for model in study.models]
    if len({one.run.model for one in each}) < len(each) or len(study.attacks) < 2:
        raise UserError("Name an attack, and each model once.")
    first, n = each[0], min(one.images.n for one in each)
    each = [replace(one, images=one.images._replace(n=n)) for one in each]
    for one in each:
        if not all(
            torch.equal(one.images.test.load([i]), first.images.test.load([i])) for i in range(n)
        ):
            raise UserError(
                f"{first.run.model} ({first.run.preprocess}) and {one.run.model} "
                f"({one.run.preprocess}) are not given the same pixels, so nothing can transfer."
            )
    with TemporaryFile() as file:
        crafted = CandidateCache(file)
        for i, one in enumerate(each):
            for _, attack, batch, points in study.samples(one):
                crafted.put_points(f"{i} {attack}", batch, points)
        cells = [(0, CLEAN), *((i, a) for i in range(len(each)) for a in study.attacks[1:])]
        for one in each:
            found: dict[tuple[int, str], list[Row]] = defaultdict(list)
            with start(one) as executor:
                for batch in executor.batches(range(n)):
                    for i, name in cells:
                        points, _ = crafted.get_points(f"{i} {name}", batch)
                        bound = executor.bound(registry.get(name))
                        found[i, name] += executor.rows(name, batch, points, bound)
            for (i, name), scored in found.items():
                source = None if name == CLEAN else each[i].run.model
                yield accuracy(executor.description, total(name, scored)) | {"source": source}


def draw(table: pd.DataFrame) -> Figure:
    models, clean = table["model"].unique(), table[table["attack"] == CLEAN]
    attacks = table[table["attack"] != CLEAN].groupby("attack", sort=False)
    side = 0.6 * len(models)
    figure, (line,) = figures.panels(1, len(attacks), width=2.8 + side, height=1.6 + side)
    defense = figures.plain(table["defense"].iloc[0])
    for axes, (attack, rows) in zip(line, attacks, strict=True):
        cells = rows.pivot(index="source", columns="model", values="accuracy").loc[models, models]
        values = [100 * clean["accuracy"].to_numpy(), *100 * cells.to_numpy()]
        image = axes.imshow(values, cmap="cividis", vmin=0, vmax=100, aspect="auto")
        for y, row in enumerate(values):
            for x, value in enumerate(row):
                ink = "white" if value < 55 else "black"
                axes.text(x, y, f"{value:.1f}", ha="center", va="center", color=ink)
        labels = [figures.plain(model) for model in models]
        axes.set_xticks(range(len(models)), labels, rotation=30, ha="right")
        axes.set_yticks(range(len(values)), ["no attack", *labels])
        title = attack if table["defense"].nunique() > 1 else f"{attack}; defense: {defense}"
        axes.set(title=title, xlabel="shown to", ylabel="crafted on")
    figure.colorbar(image, ax=line, label="accuracy (%)")
    return figure
