"""Estimate a sweep's time: count the model calls that are still to be made, and time a few."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from aigibench import columns, devices, names
from aigibench.columns import ADAPTIVE, CLEAN, WORST_CASE
from aigibench.engine.job import Job
from aigibench.engine.preparation import prepare
from aigibench.entries import defenses
from aigibench.entries.detector import Detector
from aigibench.results.store import Store
from aigibench.sweeps.plan import Keywords, Plan
from aigibench.sweeps.work import Outcome, attempt
from aigibench.training import course
from aigibench.training.loop import precision

Range = tuple[float, float]


def _timed(work: Callable[[], object], device: torch.device) -> float:
    for _ in range(2):  # the first call warms up
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    return time.perf_counter() - start


def _per_image(job: Job) -> dict[str, Range]:
    """Seconds for each column if an image falls at once, and if it survives everything."""
    if held_out := job.images.validation:  # thresholds do not change the cost
        few = replace(held_out, entries=held_out.entries[:16], shapes=held_out.shapes[:16])
        job.images = job.images._replace(validation=few)
    size = min(job.images.n, job.chunks.planned(job.images.test.shapes[0]))
    for unit in job.units([CLEAN], range(size)):
        arena, device = unit.crafter.arena, job.chunks.device
        bare = unit.crafter.target(torch.arange(len(unit.positions)), 1)
        whole = bare[torch.arange(1 if arena.defense.random else len(bare))].on(arena.whole)
        forward, gradient, answer = (
            _timed(lambda call=call, on=on: call(on.x), device) / len(on)  # type: ignore[misc]
            for call, on in ((bare.margin, bare), (bare.gradient, bare), (whole.margin, whole))
        )
        guides, random, undefended = len(arena.guides), arena.defense.random, arena.undefended
        break

    p, judged = job.protocol, answer * (3 if random else 2)
    apgd, fab = p.apgd.steps * gradient, p.fab.steps * (gradient + forward)
    square, walk = p.square.queries * forward, p.paths.steps * (gradient + answer)
    everything = 2 * (walk + 3 * p.paths.points * answer)
    if not undefended:  # else APGD and Square are those of `aa`
        everything += p.apgd.steps * (gradient + 2 * answer)
        everything += 2 * p.square.queries * answer / (p.draws if random else 1) / guides
    fixed = {
        CLEAN: 0,
        "pgd": p.pgd.steps * gradient,
        "adapt1": p.adapt1.steps * gradient,
        "cw": p.cw.rounds * p.cw.steps * gradient,
        "adapt2": p.adapt2.rounds * p.adapt2.steps * gradient,
        "fab": fab,
    }
    found = {name: (seconds, seconds) for name, seconds in fixed.items()} | {
        "aa": (apgd, 2 * apgd + fab + square),
        "square": (square / 50, square),
        ADAPTIVE: (2 * gradient if undefended else walk, guides * everything),
        "apgd": (2 * gradient, apgd + p.apgd.steps * answer * (not undefended)),
        "w10": (answer, p.w10.tries * answer),
    }
    found["apgd-w10"] = 0, found["apgd"][1]
    found[WORST_CASE] = found[ADAPTIVE][0], sum(found[name][1] for name in columns.RANKING)
    return {name: (low + judged, high + judged) for name, (low, high) in found.items()}


def _evaluation(job: Job, attacks: str | None, results: Path, crafted: set[Any]) -> Range:
    """`crafted` holds the replayed columns that the group's earlier entries pay for."""
    wanted, n = columns.parse(attacks) if attacks else job.protocol.attacks, job.images.n
    stored = Store(results, job.run.run_id).run()
    done = {t.attack: t.n for t in (stored.totals if stored else ())}
    if all(done.get(name, 0) >= n for name in wanted):
        return 0, 0
    each, low, high = _per_image(job), 0.0, 0.0
    for name in wanted:
        best, worst = each.get(name, each[CLEAN])
        if name == WORST_CASE:  # less the parts that are columns of their own
            best *= ADAPTIVE not in wanted
            worst = max(0, worst - sum(each[part][1] for part in columns.RANKING if part in wanted))
        elif name in columns.REPLAYED and (key := (name, n, job.run.protocol_hash)) in crafted:
            best, worst = each[CLEAN]
        elif name in columns.REPLAYED:
            crafted.add(key)
        left = max(0, n - done.get(name, 0))
        low, high = low + left * best, high + left * worst
    return low, max(low, high)


def _training(keywords: Keywords, device: torch.device) -> tuple[str, Detector, float]:
    """The checkpoint's name, the untrained detector, and the seconds still to be spent."""
    own = ("options", "tag", "half", "skip_broken")
    planned = course.plan(**{key: value for key, value in keywords.items() if key not in own})
    name, detector = planned.name(keywords["defense"], keywords.get("tag")), planned.pupil.detector
    if (planned.pupil.folder / f"{name}.toml").exists():
        return name, detector, 0
    side = planned.pupil.blueprint.preprocess.crop or 224
    size = min(planned.recipe.batch_size, max(2, 2**17 // side**2))
    x, labels = torch.rand(size, 3, side, side, device=device), torch.arange(size).to(device) % 2
    loss_of = defenses.training_loss(keywords["defense"], keywords["options"])

    def step() -> None:
        with precision(device):
            loss = loss_of(detector, x, labels)
        loss.backward()

    detector.to(device).train()
    seconds = _timed(step, device) / size * len(planned.training) * planned.recipe.epochs
    return name, detector.cpu().eval(), seconds


def estimate(plan: Plan, results: Path, device: str | None) -> Iterator[Outcome]:
    """An entry whose weights the sweep has yet to train is timed on untrained ones."""
    untrained: dict[str, Detector] = {}
    for keywords in plan.trainings:
        with attempt("train", keywords) as outcome:
            name, detector, seconds = _training(keywords, devices.choose(device))
            if seconds:
                detector.defense = keywords["defense"] * (keywords["defense"] != "none")
                untrained[name] = detector
            outcome.seconds = seconds, seconds
        yield outcome
    for group in plan.groups:
        crafted: set[Any] = set()
        for keywords in group:
            with attempt("eval", keywords) as outcome:
                given = dict(keywords)
                attacks, model, defense = (
                    given.pop("attacks", None),
                    given["model"],
                    given["defense"],
                )
                tagged = (
                    model
                    if "." in model
                    else f"{model}.{names.as_tag(Path(given['dataset']).name)}"
                )
                if names.is_trained(defense):
                    tagged = model if model in untrained else f"{tagged}-{defense}"
                given["model"] = untrained.get(tagged, given["model"])
                job = prepare(**given, device=device)
                outcome.n, outcome.seconds = (
                    job.images.n,
                    _evaluation(job, attacks, results, crafted),
                )
            yield outcome
