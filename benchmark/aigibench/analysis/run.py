"""`analyze`: run one analysis, and store its table and figure beside the results."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from torch import nn

from aigibench import columns, files, names
from aigibench.analysis.study import Study
from aigibench.engine.prepare import prepare
from aigibench.errors import UserError, check_keywords, imported
from aigibench.report import figures


class Analysis(NamedTuple):
    table: pd.DataFrame
    path: Path  # of the table. The figure has the same name, as .png and as .pdf


def analyze(
    kind: str,
    model: str | nn.Module | Sequence[str | nn.Module],
    defense: Any = None,
    dataset: Any = "starter",
    *,
    attacks: str | Iterable[str] | None = None,
    on: Sequence[str] | None = None,
    epochs: int | None = None,
    grid: str | Iterable[str | float] | None = None,
    results: str | Path = files.RESULTS,
    progress: bool = False,
    **settings: Any,
) -> Analysis:
    """The keywords are the flags of `aigibench analyze`."""
    check_keywords(settings, analyze, prepare)
    module = imported(f"aigibench.analysis.kinds.{names.find('analysis', kind).stem}")
    several = list(defense) if isinstance(defense, list | tuple) else [defense]
    given: dict[str, Any] = {
        "on": on,
        "epochs": epochs,
        "defenses": several if len(several) > 1 else None,
    }
    given["grid"] = grid.split(",") if isinstance(grid, str) else list(grid or ())
    own, defense = {key: value for key, value in given.items() if value}, next(iter(several), None)
    for key in own.keys() - set(getattr(module, "TAKES", ())):
        flag = "second --defense" if key == "defenses" else f"--{key}"
        raise UserError(f"The analysis {kind} takes no {flag}.")
    if settings.keys() & {"norm", "classes"}:
        raise UserError("The analyses attack both classes in L-inf, and take no norm or classes.")
    defense = getattr(module, "DEFENSE", "none") if defense is None else defense
    study = Study(
        [model] if isinstance(model, str | nn.Module) else list(model),
        columns.parse(module.ATTACKS if attacks is None else attacks),
        settings | {"defense": defense, "dataset": dataset},
        own,
        Path(results).expanduser(),
        progress,
    )
    table = pd.DataFrame(module.measure(study))
    name = hashlib.sha256(table.to_csv().encode()).hexdigest()[:12]
    table.insert(0, "analysis_id", name)
    path = study.results / "analyses" / kind / f"{name}.parquet"
    with files.atomic(path) as scratch:
        table.to_parquet(scratch, compression="zstd")
    with figures.styled():
        figure = module.draw(table)
        for suffix in (".png", ".pdf"):
            figures.save(figure, path.with_suffix(suffix))
    return Analysis(table, path)
