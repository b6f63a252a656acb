"""The columns of Zou 2023. They attack the whole defense, and stop at the first wrong answer."""

from collections.abc import Iterator

from torch import Tensor

from aigibench.attacks import apgd
from aigibench.attacks.base import Attack, AttackContext, Steps, unbounded
from aigibench.attacks.best import BestSoFar
from aigibench.attacks.spatial import Spatial, worst_of
from aigibench.wrappers.batch import Batch, Model


def _models(context: AttackContext) -> tuple[Model, Model]:
    """The model to break, and its surrogate."""
    models = context.models
    if not models.checked_detector.differentiable:
        return models.defense, next((s for _, s in models.surrogates()), models.defense)
    detector = models.for_signs(context.threat)
    return detector if models.undefended else models.defense, detector


def _descent(context: AttackContext) -> Iterator[Attack]:
    yield apgd.on_defense("apgd", *_models(context))


def _both(context: AttackContext, batch: Batch, settings: object) -> Tensor:
    best = BestSoFar(_models(context)[0], batch)
    for part in (APGD, W10, None):
        if len(best):
            some = best.batch if part else best.batch.around(context.run(W10, best.batch.afresh()))
            best.offer(context.run(part or APGD, some))
            best.narrow(now=True)
    return best.result()


APGD = Attack(
    name="apgd",
    summary="APGD on the margin",
    knows="defense",
    needs="gradient",
    place=10,
    settings=Steps,
    run=lambda context, batch, settings: context.run(next(_descent(context)), batch),
    parts=_descent,
)
W10 = Attack(
    name="w10",
    summary="the worst of 10 rotations and shifts",
    knows="defense",
    needs="score",
    place=20,
    settings=Spatial,
    run=lambda context, batch, settings: worst_of(_models(context)[0], batch, settings),
    bound=unbounded,
    max_queries=lambda settings: settings.tries,
    stops_early=True,
)
BOTH = Attack(
    name="apgd-w10",
    summary="either of those, or APGD around the worst rotation and shift",
    knows="defense",
    needs="gradient",
    place=30,
    run=_both,
    bound=unbounded,
    parts=lambda context: (APGD, W10, apgd.on_defense("apgd after w10", *_models(context))),
)
