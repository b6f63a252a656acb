"""`submit`: check finished runs, copy them into `leaderboards/`, and word the pull request."""

from collections.abc import Sequence
from pathlib import Path

from aigibench import files
from aigibench.errors import UserError
from aigibench.report import boards as board_pages
from aigibench.report import catalog, markdown
from aigibench.results import identity, lookup, origin, store
from aigibench.results.store import Store
from aigibench.submission import code, generated
from aigibench.submission.verification import NO_PROBES, Finding, of_run


def submit(
    runs: Sequence[str] = (),
    *,
    everything: bool = False,
    results: str | Path = files.RESULTS,
    boards: str | Path = files.BOARDS,
) -> str:
    """The named runs, or else the latest. If one fails its checks, none is copied."""
    source, published = Path(results).expanduser(), Path(boards) / "results"
    if not published.is_dir():
        raise UserError(f"There is no {published}. Run this in a clone of aigibench.")
    runs_here = sorted(
        store.runs(source), key=lambda run: Store(source, run.run_id).run_file.stat().st_mtime_ns
    )
    if not (finished := [run.run_id for run in runs_here if run.totals]):
        raise UserError(f"No finished run in {results}. Run `aigibench eval` first.")
    chosen = runs or (finished if everything else finished[-1:])
    stores = [lookup.find(name, [source]) for name in chosen]
    findings = [_ready(one, published) for one in stores]
    if faults := [f"{found.subject}: {fault}" for found in findings for fault in found.faults]:
        raise UserError("\n  ".join(["Nothing was submitted:", *faults]))

    for one in stores:
        if not identity.read(published, one.run_id):
            identity.write(published, one.run_id, _to_publish(one))
        Store(published, one.run_id, zstd_level=19).take_over(one)
    markdown.write(Path(boards))
    ids = {one.run_id for one in stores}
    return _pull_request(
        [e for e in catalog.entries(None, published.absolute()) if e["run_id"] in ids]
    )


def _ready(run: Store, published: Path) -> Finding:
    found, known = of_run(run, 0, None, strict=False), identity.read(run.folder, run.run_id)
    if known and known.name:
        fault = 'A published row goes by its own names. Repeat its command with --name "".'
    elif found.faults:
        return found
    elif not known:
        fault = NO_PROBES
    elif later := code.superseded(known):
        fault = f"Changed code: {later}. Run it again."
    elif twins := [
        i
        for i, other in identity.stored(published).items()
        if other.key == known.key and i != run.run_id
    ]:
        fault = (
            f"This entry is published as run {twins[0]}. If its answers have changed, raise its "
            "VERSION. To add columns to that run, evaluate it into a new --results folder."
        )
    else:
        return found
    return found._replace(faults=[fault])


def _to_publish(run: Store) -> identity.Identity:
    """Without what only matters to reuse, and with probes that others can always check."""
    known, came_from = identity.read(run.folder, run.run_id), origin.read(run.folder, run.run_id)
    assert known and came_from
    try:
        record = generated.record(came_from.arguments)
    except UserError:  # its weights are gone, and its records have been checked
        record = None
    return known._replace(
        code="", probes=known.probes._replace(constants=[]), created=0, generated=record
    )


def _pull_request(entries: list[catalog.BoardRow]) -> str:
    title = f"Add {entries[0]['name']}" if len(entries) == 1 else f"Add {len(entries)} entries"
    parts = [f"# {markdown.escape(title)}"]
    for board in board_pages.of(entries, with_ids=True):
        parts += [f"## {markdown.escape(board.title)}", *markdown.blocks(board.tables(), None, 3)]
    for entry in (entry for entry in entries if entry["weights"] not in origin.PUBLIC):
        parts.append(
            f"The weights of {markdown.escape(entry['model'])} are not published, so `verify` will "
            "refuse this as a pull request. See CONTRIBUTING.md."
        )
    return "\n\n".join([*parts, "## What the defense does, and its paper\n"])
