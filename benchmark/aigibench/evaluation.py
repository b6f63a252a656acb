"""`evaluate`: from arguments to a stored result."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.progress import Progress

from aigibench import columns, files
from aigibench.columns import ADAPTIVE, CLEAN, WORST_CASE
from aigibench.diagnostics import gradients, trials
from aigibench.engine import cache, calls, flops, runner
from aigibench.engine import challenge as challenges
from aigibench.engine.executor import Executor, start
from aigibench.engine.identity import now
from aigibench.engine.prepare import Evaluation, prepare
from aigibench.entries.defenses import DefenseSpec
from aigibench.entries.entry import ModelSpec
from aigibench.errors import UserError, check_keywords
from aigibench.progress import bars, doing
from aigibench.results import flags, identity, totals
from aigibench.results.image_export import ImageExport
from aigibench.results.result import Result
from aigibench.results.schema import Row, Run
from aigibench.results.store import Store
from aigibench.wrappers.checked import Unsound

log = logging.getLogger(__name__)


def evaluate(
    model: ModelSpec,
    defense: DefenseSpec = "none",
    dataset: str | Path | tuple[Any, Any] = "starter",
    *,
    attacks: str | Iterable[str] | None = None,
    name: str | None = None,
    fresh: bool = False,
    shard: str | None = None,
    results: str | Path = files.RESULTS,
    save_images: str | Path | None = None,
    challenge: str | Path | None = None,
    dry_run: bool = False,
    progress: bool = False,
    _shared: cache.CandidateCache | None = None,
    **settings: Any,
) -> Result:
    """Attack a detector and its defense, store the verdicts, and return the totals.

    The keywords are the flags of `aigibench eval`; `prepare` lists the rest. `model` may also be a
    module, or a function from a list of Pillow images to their scores; `defense` a module or a
    function from the detector to one; `dataset` and `validation` a pair of tensors
    `(images, labels)`. Work that `results` already holds is not repeated.
    """
    check_keywords(settings, evaluate, prepare)
    asked = None if attacks is None else columns.parse(attacks)
    if challenge is not None:
        asked = columns.parse([*(asked or ()), WORST_CASE])
    folder, (first, stride) = Path(results).expanduser(), parse_shard(shard)
    _check_together(folder, shard, fresh, challenge)

    with bars(progress) as shown, ExitStack() as stack:
        with doing(shown, "loading the model and the images"):
            evaluation = prepare(
                model, defense, dataset, "all" if asked == (CLEAN,) else "clean", **settings
            )
        images, box = evaluation.images, evaluation.entry.black_box
        asked = asked or ((CLEAN, *columns.LADDER) if box else evaluation.protocol.attacks)
        wanted = tuple(c for c in asked if not (box and calls.needs_gradient(c)))
        if first >= images.n:
            raise UserError(f"Shard {shard} of {images.n} images is empty.")
        sizes = dict.fromkeys(wanted, images.n) | {CLEAN: images.n_clean}
        positions = {column: range(first, n, stride) for column, n in sizes.items()}
        outside = challenges.find(Path(challenge).expanduser(), images) if challenge else None

        with doing(shown, "checking and calibrating"):
            refused = stack.enter_context(_refusing(evaluation.run, folder, dry_run))
            executor = stack.enter_context(start(evaluation))
            run, store = _identified(executor, folder, name, fresh, claim=False)
            more = save_images or dry_run
            finished = None if more else store.mended().finished(run, sizes, evaluation.origin)
            if not finished:
                executor.set_up(wanted)
                run, store = _identified(executor, folder, name, fresh, claim=not dry_run)
                run = refused[0] = _flagged(run, *map(gradients.flags, executor.models.checked))
                if box:
                    calls.announce(executor, box, {c: len(p) for c, p in positions.items()})
        if dry_run:
            return replace(_result(evaluation, run, [], positions), attacks=asked)

        if outside and (published := Store(files.PUBLISHED, run.run_id)).run():
            store.take_over(published)
        if reused := sum(
            row.position in positions.get(row.attack, ()) for row in store.mended().rows()
        ):
            log.warning(
                "Reused %d stored verdicts of run %s. --fresh starts anew.", reused, run.run_id
            )
        export = save_images and ImageExport(
            Path(save_images).expanduser() / run.run_id, run.preprocess
        )
        if not finished:
            origin = evaluation.origin
            origin = origin and origin._replace(flops=flops.per_image(executor.models))
            before = store.begin(run, origin)
            owner = str(folder.resolve()), run.run_id, str(before.started), str(shard)
            executor.cache = stack.enter_context(cache.resumable(*owner))
            executor.shared = (_shared, _crafted_on(executor)) if _shared else None
            with calls.remembered(executor, box, owner):
                runner.run(executor, positions, store, export or None, shown)
            if {ADAPTIVE, WORST_CASE} & {*wanted}:
                run = _flagged(run, _tried(executor, store, before, images.n, shown))
        run, rows = finished or store.finish(run._replace(updated=now()), *sizes.values())
        if outside:
            challenges.add(executor, outside, store)
            run, rows = store.finish(run, images.n)

    result = replace(_result(evaluation, run, rows, positions), reused=reused, attacks=asked)
    result = replace(result, calls=box.calls) if box else result
    if outside:
        own = sorted(result.rows + [row for row in rows if row.attack == outside.name])
        result = replace(result, rows=own, challenge=challenges.summary(outside.name, rows, run))
    if export:
        from aigibench.report import examples

        own = [row for row in result.rows if row.attack in wanted]
        export.add_worst_cases(own)
        examples.draw(export, own)
    return result


def _check_together(folder: Path, shard: str | None, fresh: bool, challenge: object) -> None:
    if folder.resolve() == files.PUBLISHED.resolve():
        raise UserError("Published results only change through `aigibench submit`.")
    if shard and challenge is not None:
        raise UserError("A challenge is quick to judge, and takes no --shard.")
    if shard and fresh:
        raise UserError("With --fresh each shard would start a run. Give them a new --results.")


def _identified(
    executor: Executor, folder: Path, name: str | None, fresh: bool, claim: bool
) -> tuple[Run, Store]:
    run_id, name = identity.resolve(folder, executor.identity, name, fresh=fresh, claim=claim)
    run = executor.description
    return run._replace(run_id=run_id, model=name or run.model), Store(folder, run_id)


def _tried(executor: Executor, store: Store, before: Run, n: int, progress: Progress) -> set[str]:
    """The trials' flags, unless they have run on as many images before."""
    if not executor.threat.eps or any(t.attack == WORST_CASE and t.n >= n for t in before.totals):
        return set()
    task = progress.add_task("trials", total=1)
    raised, longer = trials.run(executor, store.rows(), n)
    store.add(longer)
    progress.advance(task)
    return raised


def parse_shard(shard: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard or "0/1")
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"A shard is I/N with I from 0 to N-1, such as 0/4, not {shard!r}.")
    return int(match[1]), int(match[2])


def _flagged(run: Run, *raised: set[str]) -> Run:
    return run._replace(flags=sorted(set(run.flags).union(*raised)))


@contextmanager
def _refusing(run: Run, folder: Path, dry_run: bool) -> Iterator[list[Run]]:
    """A module that proves unsound leaves its run with the flag, and without any total."""
    try:
        yield (latest := [run])
    except Unsound as fault:
        if not dry_run:
            Store(folder, latest[0].run_id).refuse(_flagged(latest[0], {fault.flag}))
        raise


def _crafted_on(executor: Executor) -> str:
    """With an image, all that a search on the bare detector depends on."""
    run, logits = executor.description, executor.identity.probes.detector
    return repr((run.model_hash, logits[:2], run.protocol_hash))


def _result(
    evaluation: Evaluation, run: Run, stored: list[Row], positions: dict[str, range]
) -> Result:
    """What was asked for, whatever else the store holds."""
    wanted, n, n_clean = tuple(positions), evaluation.images.n, evaluation.images.n_clean
    attacked = range(positions[CLEAN].start, n, positions[CLEAN].step)
    used = {*wanted, *((*columns.RANKING, columns.LONGER) if WORST_CASE in wanted else ())}
    rows = [
        row
        for row in stored
        if row.position in attacked
        and (row.attack in used or row.attack.startswith(columns.CHALLENGE))
    ]
    shown = sorted([row for row in rows if row.attack in wanted] + totals.derived(rows, run))
    found = {total.attack: total for total in totals.totals(shown, attacked)}
    raised = {*run.flags, *flags.of_results(list(found.values()), rows)}
    if attacked.step > 1:
        raised.add("shard")
    if "below-chance" in raised:
        log.warning("Warning: %s", flags.EXPLANATIONS["below-chance"])
    clean = totals.totals((row for row in stored if row.attack == CLEAN), positions[CLEAN])
    return Result(
        *(run, len(attacked), sorted(raised), found, [r for r in shown if r.attack in found]),
        notice=evaluation.notice,
        attacks=wanted,
        left_out=evaluation.images.left_out,
        clean_all=clean[0] if clean and n_clean > n else None,
        clean_rows=[
            row for row in stored if row.attack == CLEAN and row.position in positions[CLEAN]
        ],
        shapes=evaluation.images.test.shapes,
    )
