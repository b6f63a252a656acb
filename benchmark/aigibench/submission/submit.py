"""`submit`: check finished runs, copy them into `leaderboards/`, and word the pull request."""

from collections.abc import Sequence
from pathlib import Path

from aigibench import files
from aigibench.errors import UserError
from aigibench.report import boards as board_pages
from aigibench.report import catalog, markdown
from aigibench.results import lookup, origin
from aigibench.results.store import Store, read_run, run_files
from aigibench.submission.verification import of_run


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
    paths = sorted(run_files(source), key=lambda path: path.stat().st_mtime_ns)
    if not (finished := [path.stem for path in paths if read_run(path).totals]):
        raise UserError(f"No finished run in {results}. Run `aigibench eval` first.")
    chosen = runs or (finished if everything else finished[-1:])
    stores = [lookup.find(name, [source]) for name in chosen]
    findings = [of_run(store, 0, "cpu", strict=False) for store in stores]
    if faults := [f"{found.subject}: {fault}" for found in findings for fault in found.faults]:
        raise UserError("\n  ".join(["Nothing was submitted:", *faults]))

    for store in stores:
        Store(published, store.run_id).take_over(store)
    markdown.write(Path(boards))
    ids = {store.run_id for store in stores}
    return _pull_request(
        [e for e in catalog.entries(None, published.absolute()) if e["run_id"] in ids]
    )


def _pull_request(entries: list[catalog.Entry]) -> str:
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
