"""`verify`: can the published rows, or those of a pull request, be believed?"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from aigibench import files, hub, names
from aigibench.engine.executor import start
from aigibench.engine.prepare import Evaluation, prepare
from aigibench.entries import cards, fingerprint
from aigibench.entries.models import load_model
from aigibench.errors import UserError, blaming
from aigibench.progress import quietly
from aigibench.report import markdown
from aigibench.results import identity, lookup, origin
from aigibench.results.identity import Identity
from aigibench.results.store import Store, run_files
from aigibench.submission import code, fresh_images, generated, records, replay
from aigibench.submission.changes import Changes

NO_PROBES = (
    "It has no probes, as runs of version 0.2 have none. Repeat its `aigibench eval` command."
)


class Finding(NamedTuple):
    subject: str
    faults: list[str]
    checked: str = ""  # how far the checks could go


def _loaded(
    came_from: origin.Origin, known: Identity, n: int, device: str | None
) -> Evaluation | str:
    """The run's inputs, or else why they are not here."""
    arguments, is_recipe = came_from.arguments, came_from.weights == "recipe"
    if is_recipe and arguments["model"] not in names.available("checkpoint"):
        return "its weights are not here"
    if arguments["dataset"] not in names.available("dataset") and not files.local_copy(
        arguments["dataset"]
    ):
        return "its images are not here"
    try:
        with quietly(), blaming("Cannot be loaded"):
            evaluation = prepare(**arguments, n=n, device=device)
    except (hub.Unreachable, cards.Untrained):
        if (
            came_from.weights == "ship"
            and fingerprint.weights(load_model(arguments["model"])) != known.weights
        ):
            raise UserError("Changed weights: they are not those of the run.") from None
        return "its weights or images cannot be downloaded"
    other = is_recipe and evaluation.identity.weights != known.weights
    return "its recipe gave other weights here" if other else evaluation


def _on_generated_weights(known: Identity, came_from: origin.Origin) -> list[str]:
    assert known.generated
    with blaming("Cannot be built"):
        part = generated.moved(known.generated, known.model.partition("@")[0], came_from.arguments)
    return [code.changed(known, part)] if part else []


def _check(store: Store, sample: int, device: str | None, strict: bool) -> tuple[list[str], str]:
    run, rows = store.existing(), store.rows()
    came_from, known = (
        origin.read(store.folder, run.run_id),
        identity.read(store.folder, run.run_id),
    )
    assert came_from is not None
    public = came_from.weights in origin.PUBLIC and run.dataset in names.available("dataset")
    if strict and not public:
        return ["Not public: nobody else has its weights or its images."], ""
    if known is None:
        return [NO_PROBES] * strict, "records only: it has no probes"
    if later := code.superseded(known):
        return [f"Changed code: {later}. Run it again."] * strict, f"records only: {later}"

    if older := records.superseded(run):
        if strict:
            return [f"Changed protocol: {older}. Run it again."], ""
        sample = 0

    evaluation = _loaded(came_from, known, rows[-1].position + 1, device)
    if isinstance(evaluation, str):
        if public and sample:
            return [f"Cannot be attacked: {evaluation}."], ""
        if not known.generated:
            return [], f"records only: {evaluation}"
        return _on_generated_weights(
            known, came_from
        ), f"records, and code on generated weights: {evaluation}"
    faults = list(code.before_running(run, known, evaluation))
    if evaluation.origin and evaluation.origin.weights != came_from.weights:
        faults.append(
            f"Edited run: its weights are {evaluation.origin.weights}, not {came_from.weights}."
        )
    if faults:
        return faults, ""
    with start(evaluation) as executor:
        faults = list(code.running(known, rows, executor))
        if sample and not faults:
            faults = list(replay.attack(run, executor, store, sample))
        if sample and not faults:
            faults = list(fresh_images.faults(run, evaluation, executor, sample))
    if strict and known.generated and not faults:
        faults = _on_generated_weights(known, came_from)
    if sample:
        return faults, "records, code, and a fresh attack on every survivor"
    return faults, "records and code" + (f": {older}" if older else "")


def of_run(store: Store, sample: int, device: str | None, strict: bool) -> Finding:
    """Without `strict`, a run is checked as far as its weights and images are at hand."""
    subject = store.run_id
    try:
        with blaming("Cannot be read"):
            if faults := records.faults(store):
                return Finding(subject, faults)
        run = store.existing()
        subject = f"{run.run_id[:8]} {run.model} with {run.defense}, {run.dataset}, {run.protocol}"
        return Finding(subject, *_check(store, sample, device, strict))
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
    """With `base`, the runs that changed since, and then those whose files in the zoo changed."""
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
    sound = True
    if base:
        changes = Changes(folder.absolute().parent, base)
        changed = changes.runs
        stores = [s for s in stores if s.run_id in changed] + [
            s
            for s in stores
            if s.run_id not in changed and changes.touches(origin.read(results, s.run_id))
        ]
        if faults := list(changes.faults()):
            yield Finding(f"the changes since {base}", faults)
    for store in stores:
        finding = of_run(store, sample, device, strict=store.run_id in changed)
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
