"""Find a run by the start of its id, or by its names."""

from collections.abc import Sequence
from pathlib import Path

from aigibench.errors import UserError
from aigibench.results import store
from aigibench.results.schema import Run


def _is_meant(name: str, run: Run) -> bool:
    model, _, defense = name.partition("+")
    by_id = len(name) >= 4 and run.run_id.startswith(name)
    models = run.model, run.model.partition(".")[0]
    defenses = run.defense, run.defense.partition(" ")[0] if "-" in run.model else run.defense
    return by_id or (model in models and (defense or "none") in defenses)


def find(name: str, folders: Sequence[Path]) -> store.Store:
    """In the first folder that has it. Of several, the one that could be ranked is meant."""
    for folder in folders:
        runs = [run for run in store.runs(folder) if _is_meant(name, run)]
        if len(runs) > 1 and len(official := [run for run in runs if run.official_n]) == 1:
            runs = official
        if len(runs) == 1:
            return store.Store(folder, runs[0].run_id)
        if runs:
            listed = (
                f"{r.run_id[:8]}: {r.model} with {r.defense}, {r.dataset}, {r.protocol}"
                for r in runs
            )
            raise UserError("\n  ".join([f"{name!r} fits several runs. Give one's id:", *listed]))
    raise UserError(
        f"Found no run {name!r}. Give an id or MODEL+DEFENSE, as `aigibench query` lists them."
    )
