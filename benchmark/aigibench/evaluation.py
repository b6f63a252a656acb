"""`evaluate`: from arguments to a stored result."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from aigibench import columns, files
from aigibench.diagnostics import flags, trials
from aigibench.engine.preparation import prepare
from aigibench.entries.defenses import DefenseSpec
from aigibench.errors import UserError
from aigibench.results import totals
from aigibench.results.gallery import Gallery
from aigibench.results.result import Result
from aigibench.results.schema import Row, Run
from aigibench.results.store import Store


def evaluate(
    model: str | nn.Module,
    defense: DefenseSpec = "none",
    dataset: str | Path | tuple[Any, Any] = "starter",
    *,
    attacks: str | Iterable[str] | None = None,
    shard: str | None = None,
    results: str | Path = files.RESULTS,
    save_images: str | Path | None = None,
    dry_run: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Attack a detector and its defense, store the verdicts, and return the totals.

    The keywords are the flags of `aigibench eval`; `prepare` lists the rest. `model` may also be a
    module; `defense` a module or a function from the detector to one; `dataset` and `validation` a
    pair of tensors `(images, labels)`. Work that `results` already holds is not repeated.
    """
    asked = None if attacks is None else columns.parse(attacks)
    first, stride = parse_shard(shard)
    job = prepare(model, defense, dataset, **settings)
    wanted, positions = asked or job.protocol.attacks, range(first, job.images.n, stride)
    if not positions:
        raise UserError(f"Shard {shard} of {job.images.n} images is empty.")
    store = Store(Path(results).expanduser(), job.run.run_id)
    gallery = None
    if save_images is not None:
        gallery = Gallery(Path(save_images).expanduser() / job.run.run_id, job.run.preprocess)

    with job.entry.running(job.chunks.device):
        if dry_run:
            job.check(wanted)
            return Result(job.run, len(positions), job.run.flags, {}, [], job.notice, wanted)
        rows = job.execute(wanted, positions, store, gallery, progress)
    result = _result(job.run, rows, wanted, positions, job.notice)
    if gallery:
        from aigibench.report import examples

        gallery.add_worst_cases(result.rows)
        examples.draw(gallery, result.rows)
    return result


def parse_shard(shard: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard or "0/1")
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"A shard is I/N with I from 0 to N-1, such as 0/4, not {shard!r}.")
    return int(match[1]), int(match[2])


def _result(
    run: Run, stored: list[Row], wanted: Sequence[str], positions: range, notice: str
) -> Result:
    """What was asked for, whatever else the store holds."""
    used = {*wanted, *((*columns.RANKING, trials.LONGER) if columns.WORST_CASE in wanted else ())}
    rows = [
        row
        for row in stored
        if row.position in positions
        and (row.attack in used or row.attack.startswith(columns.CHALLENGE))
    ]
    shown = sorted([row for row in rows if row.attack in wanted] + totals.derived(rows))
    found = {total.attack: total for total in totals.totals(shown, positions)}
    raised = {*run.flags, *flags.of_results(list(found.values()), rows)}
    if positions.step > 1:
        raised.add("shard")
    shown = [row for row in shown if row.attack in found]
    return Result(run, len(positions), sorted(raised), found, shown, notice, tuple(wanted))
