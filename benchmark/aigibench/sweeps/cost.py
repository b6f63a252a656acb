"""Estimate a sweep's time: count the model calls that are still to be made, and time a few."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from aigibench import columns, devices, names
from aigibench.attacks import registry
from aigibench.columns import ADAPTIVE, WORST_CASE
from aigibench.engine.executor import Executor, start
from aigibench.engine.pace import Prices
from aigibench.engine.prepare import Evaluation, prepare
from aigibench.entries import defenses
from aigibench.entries.detector import Detector
from aigibench.results import identity
from aigibench.results.store import Store
from aigibench.sweeps.plan import Keywords, Plan
from aigibench.sweeps.work import Outcome, attempt
from aigibench.training.loop import precision
from aigibench.training.plan import plan as plan_training

Range = tuple[float, float]


def _timed(work: Callable[[], object], device: torch.device) -> float:
    for _ in range(2):  # the first call warms up
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    return time.perf_counter() - began


def _prices(executor: Executor, n: int) -> Prices:
    """Timed on a full batch."""
    batch = next(
        executor.batches(range(min(n, executor.batcher.planned(executor.images.shapes[0]))))
    )
    models, few = executor.models, batch[: 1 if executor.models.random else None]
    calls = (
        (models.detector.margin, batch),
        (models.detector.gradient, batch),
        (models.defense.margin, few),
    )
    device = executor.batcher.device
    return Prices(*(_timed(partial(call, on.x, on), device) / len(on) for call, on in calls))


def _evaluation(
    evaluation: Evaluation, attacks: str | None, results: Path | None, crafted: set[Any]
) -> Range:
    """Seconds if every image falls at once, and if all survive everything. `crafted` holds the
    searches on the bare detector that the group's earlier entries pay for."""
    wanted, n = (
        columns.parse(attacks) if attacks else evaluation.protocol.attacks,
        evaluation.images.n,
    )
    known = identity.stored(results) if results else {}
    same = [run_id for run_id in known if known[run_id].key == evaluation.identity.key]
    stored = results and same and Store(results, max(same, key=lambda i: known[i].created)).run()
    done = {t.attack: t.n for t in (stored.totals if stored else ())}
    if not (left := {name: n - done.get(name, 0) for name in wanted if done.get(name, 0) < n}):
        return 0, 0
    if held_out := evaluation.images.validation:  # thresholds do not change the cost
        few = replace(held_out, entries=held_out.entries[:16], shapes=held_out.shapes[:16])
        evaluation = replace(evaluation, images=evaluation.images._replace(validation=few))

    low, searches = 0.0, dict[str, float]()
    with start(evaluation) as executor:
        prices = _prices(executor, n)
        judged = prices.answer * (3 if executor.models.random else 2)
        implied = dict.fromkeys(columns.RANKING, left.pop(WORST_CASE)) if WORST_CASE in left else {}
        for name, images in (implied | left).items():
            attack, key = registry.get(name), (name, n, evaluation.run.protocol_hash)
            paid = attack.knows == "detector" and key in crafted
            if name in left or name == ADAPTIVE:
                low += images * (judged + (0 if paid else prices.least(attack, executor)))
                crafted.add(key)
            costs = {} if paid else prices.most(attack, executor)
            searches |= {
                search: images * cost
                for search, cost in (costs | {f"judge {name}": judged}).items()
            }
    return low, max(low, sum(searches.values()))


def _training(keywords: Keywords, device: torch.device) -> tuple[str, Detector, float]:
    """The checkpoint's name, the untrained detector, and the seconds still to be spent."""
    own = ("options", "tag", "half", "skip_broken")
    planned = plan_training(**{key: value for key, value in keywords.items() if key not in own})
    name, detector = (
        planned.name(keywords["defense"], keywords.get("tag")),
        planned.initial.detector,
    )
    if (planned.initial.folder / f"{name}.toml").exists():
        return name, detector, 0
    side = planned.initial.blueprint.preprocess.crop or 224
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
                given.pop("name", None)
                stored = None if given.pop("fresh", False) else results
                evaluation = prepare(**given, device=device)
                outcome.n = evaluation.images.n
                outcome.seconds = _evaluation(evaluation, attacks, stored, crafted)
            yield outcome
