"""Images crafted on each --model and shown to every other, as a matrix."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch
from matplotlib.figure import Figure

from aigibench.analysis.study import Record, Study, accuracy
from aigibench.columns import CLEAN
from aigibench.engine.replayed import budget
from aigibench.errors import UserError
from aigibench.report import figures
from aigibench.results.schema import Row
from aigibench.results.totals import total

ATTACKS = "pgd"


def measure(study: Study) -> Iterator[Record]:
    """The candidates wait on disk, so that one model at a time is on the device."""
    jobs = [study.job(model) for model in study.models]
    if len({job.run.model for job in jobs}) < len(jobs) or len(study.attacks) < 2:
        raise UserError("Name an attack, and each model once.")
    first, n = jobs[0], min(job.images.n for job in jobs)
    for job in jobs:
        job.images = job.images._replace(n=n)
        if not all(
            torch.equal(job.images.test.load([i]), first.images.test.load([i])) for i in range(n)
        ):
            raise UserError(
                f"{first.run.model} ({first.run.preprocess}) and {job.run.model} "
                f"({job.run.preprocess}) are not given the same pixels, so nothing can transfer."
            )
    with TemporaryDirectory() as folder:

        def path(source: int, attack: str, positions: list[int]) -> Path:
            return Path(folder, f"{source}-{attack}-{positions[0]}")

        for i, job in enumerate(jobs):
            for attack, unit, points in study.samples(job):
                torch.save(points, path(i, attack, unit.positions))
        cells = [(0, CLEAN), *((i, a) for i in range(len(jobs)) for a in study.attacks[1:])]
        for job in jobs:
            found: dict[tuple[int, str], list[Row]] = defaultdict(list)
            for unit in job.units([CLEAN]):
                rows = torch.arange(len(unit.positions))
                for i, attack in cells:
                    points = torch.load(path(i, attack, unit.positions), weights_only=True)
                    eps = budget(attack, job.protocol)
                    verdicts = unit.judge.score(unit.images, rows, points, eps)
                    found[i, attack] += unit.rows(attack, rows, verdicts, 0 * rows)
            for (i, attack), scored in found.items():
                source = None if attack == CLEAN else jobs[i].run.model
                yield accuracy(job.run, total(attack, scored)) | {"source": source}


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
