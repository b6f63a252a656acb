"""`verify`: can the published rows, or those of a pull request, be believed?"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from aigibench import files, names
from aigibench.engine.preparation import prepare
from aigibench.errors import UserError, blaming
from aigibench.report import markdown
from aigibench.results import lookup, origin
from aigibench.results.store import Store, run_files
from aigibench.submission import records, replay
from aigibench.submission.changes import Changes


class Finding(NamedTuple):
    subject: str
    faults: list[str]
    checked: str = ""  # how far the checks could go


def of_run(store: Store, sample: int, device: str | None, strict: bool) -> Finding:
    """Without `strict`, a run whose weights or images are not public has its records checked."""
    subject = store.run_id
    try:
        with blaming("Cannot be read"):
            if faults := records.faults(store):
                return Finding(subject, faults)
        run = store.existing()
        subject = f"{run.run_id[:8]} {run.model} with {run.defense}, {run.dataset}, {run.protocol}"
        came_from, rows = origin.read(store.folder, run.run_id), store.rows()
        assert came_from is not None
        public = came_from.weights in origin.PUBLIC and run.dataset in names.available("dataset")
        if strict and not public:
            return Finding(subject, ["Not public: nobody else has its weights or its images."])
        try:
            with blaming("Cannot be loaded"):
                job = prepare(**came_from.arguments, n=rows[-1].position + 1, device=device)
        except UserError:
            if public:
                raise
            job = None
        if job is None or (came_from.weights == "recipe" and job.run.model_hash != run.model_hash):
            return Finding(subject, [], "records only: its weights or images are not here")
        faults = list(replay.identity(run, job, rows))
        if job.origin and job.origin.weights != came_from.weights:
            faults.append(
                f"Edited run: its weights are {job.origin.weights}, not {came_from.weights}."
            )
        if faults or not sample:
            return Finding(subject, faults, "records and code")
        faults = list(replay.attack(run, job, store, sample))
        return Finding(subject, faults, f"records, code and a fresh attack on {sample} images")
    except UserError as error:
        return Finding(subject, [str(error)])


def verify(
    runs: Sequence[str] = (),
    *,
    boards: str | Path = files.BOARDS,
    base: str | None = None,
    sample: int = 32,
    device: str | None = None,
) -> Iterator[Finding]:
    """With `base`, the runs that changed since are attacked, and the others' code is checked."""
    folder = Path(boards)
    results = folder / "results"
    if not results.is_dir():
        raise UserError(f"There is no {results}. Run this in a clone of aigibench.")
    if sample < 0 or (base and (runs or not sample)):
        raise UserError(
            "--sample cannot be negative, and --base needs a sample and picks the runs."
        )
    stores = [lookup.find(name, [results]) for name in runs]
    stores = stores or [Store(results, path.stem) for path in run_files(results)]
    changed: set[str] = set()
    if base:
        changes = Changes(folder.absolute().parent, base)
        changed = changes.runs
        yield Finding(f"the changes since {base}", list(changes.faults()), f"{len(changed)} runs")
    sound = True
    for store in stores:
        submitted = store.run_id in changed
        finding = of_run(store, sample if submitted or not base else 0, device, submitted)
        if not finding.faults:
            finding = finding._replace(faults=records.repeats(store))
        sound &= not finding.faults
        yield finding
    if sound:
        stale = (
            f"Stale page: {path}. Run `aigibench leaderboard --write`."
            for path in markdown.changes(folder)
        )
        yield Finding("the Markdown", list(stale), "equal to a fresh render")
