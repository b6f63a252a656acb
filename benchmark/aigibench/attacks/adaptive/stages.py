"""The searches of `adaptive`. A search's name is the `source` of the rows it decides."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from aigibench.attacks import square
from aigibench.attacks.adaptive import descent, labels, line_search
from aigibench.attacks.base import Attack, AttackContext, Settings
from aigibench.attacks.carlini_wagner import ADAPT2
from aigibench.attacks.pgd import Pgd
from aigibench.threat_model import ThreatModel, per_image
from aigibench.wrappers.batch import Batch, Model

# A random defense's answers cost many draws, so a long descent checks only some of its steps.
_CHECKS = 10

Start = Callable[[Batch], Tensor]  # the points from which a search sets out


class Paths(Pgd):
    """`steps` is also the length of the short descents. The long ones take APGD's."""

    points: PositiveInt  # on each line


class Budgets(Settings):
    medium: PositiveInt  # steps of the first further descent, for an image near the boundary
    restarts: NonNegativeInt  # long descents after that
    probes: PositiveInt  # queries of the short search without gradients


def _search(name: str, queries: int, run: Callable[[Batch], Tensor], threat: ThreatModel) -> Attack:
    return Attack(
        name=name,
        knows="defense",
        needs="gradient",
        run=lambda context, batch, settings: run(batch),
        bound=lambda usual, settings: threat,
        max_queries=lambda settings: queries,
        stops_early=True,
    )


def sprint(context: AttackContext) -> Attack:
    model = context.models.detector_bf16 or context.models.detector
    return _search("sprint", 4, lambda batch: descent.sprint(context, model, batch), context.threat)


def descend(
    context: AttackContext,
    name: str,
    surrogate: Model,
    steps: int,
    *,
    model: Model | None = None,
    start: Start | None = None,
    widest: float = 2,
    threat: ThreatModel | None = None,
) -> Attack:
    """From the image, unless there is another `start`. `model` stands in for the defense."""
    target, within = model or context.models.search_defense, threat or context.threat
    every = max(1, steps // _CHECKS) if context.models.random else 1

    def run(batch: Batch) -> Tensor:
        first = start(batch) if start else batch.x
        return descent.descend(
            target, surrogate, batch, within, steps, start=first, widest=widest, check_every=every
        )

    return _search(name, steps * (1 + (surrogate is not target)), run, within)


def corner(threat: ThreatModel, purpose: str) -> Start:
    return lambda batch: threat.step(batch.x, batch.x, batch.uniform(purpose), 1)


def path(
    context: AttackContext,
    name: str,
    surrogate: Model,
    lower: bool,
    threat: ThreatModel | None = None,
    bisect: bool = True,
) -> Attack:
    b, model, within = (
        context.settings("paths"),
        context.models.search_defense,
        threat or context.threat,
    )
    share = b.step if lower else -b.step

    def run(batch: Batch) -> Tensor:
        return line_search.path(model, surrogate, batch, within, b.steps, share, b.points * bisect)

    return _search(name, 2 * b.steps + 5 * b.points * bisect, run, within)


def probe(context: AttackContext, model: Model, start: Start) -> Attack:
    """A few small squares on top of the best point so far."""
    queries = context.settings("adaptive").probes

    def run(batch: Batch) -> Tensor:
        return square.square(
            model, batch, context.threat, queries, context.seed, start=start(batch)
        )

    return replace(_search("probe", queries, run, context.threat), needs="score")


def _nearest(context: AttackContext) -> Attack:
    """Through the smallest change that fools the detector, which raises the fewest alarms."""
    models, threat, points = context.models, context.threat, context.settings("paths").points

    def run(batch: Batch) -> Tensor:
        end = batch.x + 4 * (context.run(ADAPT2, batch) - batch.x)
        return line_search.line(models.search_defense, models.detector, batch, threat, end, points)

    return _search(
        "nearest", ADAPT2.max_queries(context.settings(ADAPT2)) + 5 * points, run, threat
    )


def _by_labels(context: AttackContext) -> Attack:
    """It starts from a probe image of the other class, so the defense must give both answers."""
    checked, queries = context.models.defense.checked, context.settings("square").queries
    real, fake = checked.probe[checked.logits.argmin()], checked.probe[checked.logits.argmax()]

    def run(batch: Batch) -> Tensor:
        wrong = torch.where(per_image(batch.fake), real, fake)
        wrong = torch.nn.functional.interpolate(wrong, batch.x.shape[2:], mode="bilinear")
        return labels.rays(context.models.defense, batch, context.threat, queries, wrong)

    return replace(_search("labels", queries + queries // 10, run, context.threat), needs="label")


def short(context: AttackContext) -> Iterator[Attack]:
    """For each surrogate in turn. Each is only looked for once those before it have left images."""
    steps = context.settings("paths").steps
    for kind, surrogate in context.models.surrogates():
        if context.models.random and kind != "bare":  # steady steps average its noise best
            yield descend(context, f"descent {kind}", surrogate, steps)
        yield path(context, f"lower {kind}", surrogate, lower=True)
        yield path(context, f"raise {kind}", surrogate, lower=False)


def full(context: AttackContext) -> Iterator[Attack]:
    """Long descents on every surrogate, and then the searches that need no gradient."""
    models, steps = context.models, context.settings("apgd").steps
    found = dict(models.surrogates())
    for kind, surrogate in found.items():
        yield descend(context, f"long descent {kind}", surrogate, steps)
    if "bare" in found and not models.undefended:
        yield _nearest(context)
    checked = models.defense.checked
    if checked.gives_labels and checked.gives_both_answers and not models.random:
        yield _by_labels(context)
    elif models.undefended and not models.random:
        yield square.SEARCH  # of `aa` and `square`, which is only run once
    else:
        yield square.on_defense("square", context)
    if not models.transparent and (inner := found.get("bpda")):
        yield square.on_defense("square inner", context, inner)
