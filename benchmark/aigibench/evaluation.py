"""`evaluate`: from arguments to a stored result."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from aigibench import columns, devices, files, protocols
from aigibench.data.dataset import Dataset
from aigibench.diagnostics import flags, trials
from aigibench.engine import identity, inputs
from aigibench.engine.job import Job
from aigibench.entries.defenses import DefenseSpec
from aigibench.entries.entry import Entry
from aigibench.errors import UserError
from aigibench.results import totals
from aigibench.results.result import Result
from aigibench.results.schema import Row, Run
from aigibench.results.store import Store

log = logging.getLogger(__name__)


def evaluate(
    model: str | nn.Module,
    defense: DefenseSpec = "none",
    dataset: str | Path | tuple[Any, Any] = "starter",
    *,
    checkpoint: str | Path | None = None,
    fake_class: str | int | None = None,
    options: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    validation: tuple[Any, Any] | None = None,
    fake_label: str | None = None,
    skip_broken: bool = False,
    crop: int | None = None,
    protocol: str | Path | None = None,
    attacks: str | Iterable[str] | None = None,
    n: int | None = None,
    eps: str | float | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    shard: str | None = None,
    results: str | Path = files.RESULTS,
    dry_run: bool = False,
    progress: bool = False,
) -> Result:
    """Attack a detector and its defense, store the verdicts, and return the totals.

    The keywords are the flags of `aigibench eval`. `model` may also be a module; `defense` a
    module or a function from the detector to one; `dataset` and `validation` a pair of tensors
    `(images, labels)`. Work that `results` already holds is not repeated.
    """
    wanted = columns.parse(attacks)
    for name, value, least in (("n", n, 1), ("batch_size", batch_size, 1), ("seed", seed, 0)):
        if value is not None and not (isinstance(value, int) and least <= value < 2**63):
            raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    first, stride = _parse_shard(shard)
    target = devices.choose(device)
    if isinstance(dataset, str | Path):
        source = Dataset(dataset, data, fake_label)
    elif isinstance(dataset, Sequence) and len(dataset) == 2 and (data, crop) == (None, None):
        source = None
    else:
        raise UserError("Give a name, a path, or (images, labels) without `data` and `crop`.")
    rules = protocols.load(protocol or (source.spec.protocol if source else protocols.RANKED), eps)
    entry = Entry(
        model,
        defense,
        options,
        dataset=source.name if source else None,
        checkpoint=checkpoint,
        fake_class=fake_class,
        crop=crop,
    )

    images = inputs.choose(source or dataset, validation, entry, n, rules.n, skip_broken)  # type: ignore[arg-type]
    positions = range(first, images.n, stride)
    if not positions:
        raise UserError(f"Shard {shard} of {images.n} images is empty.")
    run = identity.describe(entry, source, images, rules, seed, target)
    for flag in run.flags:
        log.warning("Warning: %s", flags.EXPLANATIONS[flag])
    store = Store(Path(results).expanduser(), run.run_id)
    notice = source.spec.notice if source else ""

    job = Job(entry, images, rules, target, batch_size, run)
    with entry.running(target):
        if dry_run:
            job.check(wanted)
            return Result(job.run, len(positions), job.run.flags, {}, [], notice)
        rows = job.execute(wanted, positions, store, progress)
    return _result(job.run, rows, wanted, positions, notice)


def _parse_shard(shard: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard or "0/1")
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"A shard is I/N with I from 0 to N-1, such as 0/4, not {shard!r}.")
    return int(match[1]), int(match[2])


def _result(
    run: Run, stored: list[Row], wanted: Sequence[str], positions: range, notice: str
) -> Result:
    """What was asked for, whatever else the store holds."""
    used = {*wanted, *((*columns.RANKING, trials.LONGER) if columns.WORST_CASE in wanted else ())}
    rows = [row for row in stored if row.position in positions and row.attack in used]
    shown = sorted([row for row in rows if row.attack in wanted] + totals.derived(rows))
    found = {total.attack: total for total in totals.totals(shown, positions)}
    raised = {*run.flags, *flags.of_results(list(found.values()), rows)}
    if positions.step > 1:
        raised.add("shard")
    shown = [row for row in shown if row.attack in found]
    return Result(run, len(positions), sorted(raised), found, shown, notice)
