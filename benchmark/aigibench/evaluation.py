"""`evaluate`: from arguments to a stored result."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from aigibench import columns, files
from aigibench.diagnostics import flags, trials
from aigibench.engine import challenge as challenges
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
    challenge: str | Path | None = None,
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
    if challenge is not None:
        asked = columns.parse([*(asked or ()), columns.WORST_CASE])
    if (folder := Path(results).expanduser()).resolve() == files.PUBLISHED.resolve():
        raise UserError("Published results only change through `aigibench submit`.")
    first, stride = parse_shard(shard)
    job = prepare(model, defense, dataset, **settings)
    wanted, positions = asked or job.protocol.attacks, range(first, job.images.n, stride)
    if not positions:
        raise UserError(f"Shard {shard} of {job.images.n} images is empty.")
    store = Store(folder, job.run.run_id)
    name, candidates = "", {}
    if challenge is not None:
        if shard:
            raise UserError("A challenge is quick to judge, and takes no --shard.")
        candidates = challenges.find(Path(challenge).expanduser(), job.images.n)
        name = challenges.name_of(candidates, job.images.test.shapes)
        if not dry_run and (published := Store(files.PUBLISHED, job.run.run_id)).run():
            store.take_over(published)
    gallery = None
    if save_images is not None:
        gallery = Gallery(Path(save_images).expanduser() / job.run.run_id, job.run.preprocess)

    with job.entry.running(job.chunks.device):
        if dry_run:
            job.check(wanted)
            return Result(job.run, len(positions), job.run.flags, {}, [], job.notice, wanted)
        rows = job.execute(wanted, positions, store, gallery, progress)
    if candidates:
        rows = job.judge_challenge(name, candidates, store)
    result = _result(job.run, rows, wanted, positions, job.notice)
    if candidates:
        result = _with_challenge(result, rows, name)
    if gallery:
        from aigibench.report import examples

        own = [row for row in result.rows if row.attack in wanted]
        gallery.add_worst_cases(own)
        examples.draw(gallery, own)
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


def _with_challenge(result: Result, stored: list[Row], name: str) -> Result:
    rows = [row for row in stored if row.attack == name]
    without = totals.derived(row for row in stored if row.attack != name)
    known = {row.position: row.pick for row in without if row.attack == columns.BEST_KNOWN}
    inside = [row for row in rows if row.in_ball]
    wrong = [row for row in inside if row.correct < 0.5]
    new = sum(row.pick < known[row.position] for row in wrong)
    summary = {"images": len(rows), "in_ball": len(inside), "wrong": len(wrong), "new": new}
    return replace(result, rows=sorted(result.rows + rows), challenge=summary)
