"""Projected gradient descent (Madry et al. 2018)."""

from pydantic import PositiveFloat
from torch import Tensor

from aigibench.attacks.base import Attack, AttackContext, Eps, Steps
from aigibench.threat_model import ThreatModel
from aigibench.wrappers.batch import Batch, Model


class Pgd(Steps):
    step: PositiveFloat  # as a share of eps


class SmallPgd(Pgd):
    eps: Eps


def pgd(
    model: Model, batch: Batch, threat: ThreatModel, settings: Pgd, random_start: bool = True
) -> Tensor:
    """The last iterate.

    With two classes the margin's gradient has the sign of the cross-entropy's, and does not vanish.
    """
    points = threat.sample(batch.x, batch.uniform("pgd")) if random_start else batch.x
    for _ in range(settings.steps):
        _, gradient = model.gradient(points, batch)
        points = threat.step(points, batch.x, gradient, settings.step)
    return points


def _bound(threat: ThreatModel, settings: Pgd) -> ThreatModel:
    small = threat.with_per_value(settings.eps) if isinstance(settings, SmallPgd) else threat
    return small if small.eps < threat.eps else threat


def _run(context: AttackContext, batch: Batch, settings: Pgd) -> Tensor:
    threat = _bound(context.threat, settings)
    model = context.models.for_signs(threat)
    # PGD never stops at the boundary, so a GPU need not wait to learn which points are near it.
    return pgd(model if batch.x.is_cpu else getattr(model, "rough", model), batch, threat, settings)


PGD = Attack(
    name="pgd",
    summary="PGD",
    knows="detector",
    needs="gradient",
    place=10,
    keeps_scores=True,
    settings=Pgd,
    run=_run,
    max_queries=lambda settings: settings.steps,
)
ADAPT1 = Attack(
    name="adapt1",
    summary="PGD, small budget",
    knows="detector",
    needs="gradient",
    place=60,
    keeps_scores=True,
    settings=SmallPgd,
    run=_run,
    bound=_bound,
    max_queries=PGD.max_queries,
)
