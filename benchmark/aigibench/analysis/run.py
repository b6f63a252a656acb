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
    results: str | Path = files.RESULTS,
    progress: bool = False,
    **settings: Any,
) -> Analysis:
    """The keywords are the flags of `aigibench analyze`."""
    check_keywords(settings, analyze, prepare)
    module = imported(f"aigibench.analysis.kinds.{names.find('analysis', kind).stem}")
    own = {key: value for key, value in (("on", on), ("epochs", epochs)) if value}
    for key in own.keys() - set(getattr(module, "TAKES", ())):
        raise UserError(f"The analysis {kind} takes no --{key}.")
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
