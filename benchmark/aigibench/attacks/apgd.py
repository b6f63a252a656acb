"""Auto-PGD (Croce & Hein 2020), run by pyautoattack."""

import contextlib
import logging
from typing import Any

import torch
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted
from torch import Tensor

from aigibench.attacks.base import Attack, AttackContext, Steps
from aigibench.attacks.best import BestSoFar
from aigibench.threat_model import L2, ThreatModel, per_image
from aigibench.wrappers.batch import Batch, Model

# The library warns of zero gradients batch by batch; a run reports them once, as a flag.
_SILENT = logging.Logger("apgd", logging.ERROR)


class _AllBroken(Exception):
    pass


class _Classes(torch.autograd.Function):
    """A margin whose gradient is known, as the logits of a classifier whose true class is 0."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, margin: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        # DLR needs four logits. No squashed margin comes near the last two.
        others = margin.new_tensor([0, -1e4, -1e4]).expand(len(margin), -1)
        return torch.cat([margin[:, None], others], dim=1)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return per_image(upstream[:, 0].float()) * ctx.gradient, None, None


def apgd(
    model: Model,
    batch: Batch,
    threat: ThreatModel,
    steps: int,
    *,
    targeted: bool = False,
    surrogate: Model | None = None,
) -> Tensor:
    """APGD-CE, or APGD-T with its one possible target.

    As in the library, the result is the last misclassified iterate, or the clean image. With a
    `surrogate`, the steps lower its margin, and the result is the first iterate that breaks the
    model, or the one that comes closest.
    """
    x, best = batch.x, BestSoFar(model, batch)
    left = torch.arange(len(x), device=x.device)

    def predict(points: Tensor) -> Tensor:
        nonlocal left
        at = points.detach()
        if surrogate:
            at, margin, gradient = at[left], at.new_ones(len(at)).double(), torch.zeros_like(at)
            margin[left], gradient[left] = surrogate.gradient(at, best.batch)
            best.offer(at, margin[left] if surrogate is model else None)
            (left,) = best.narrow(left)
            if not len(best):
                raise _AllBroken
        else:
            margin, gradient = model.gradient(at, batch)
        # APGD only compares losses and takes the gradient's direction, so a monotone squashing
        # leaves its steps as they are. Without it, cross-entropy is flat beyond a margin of 17.
        squashed = (margin / (surrogate or model).scale).asinh()
        return _Classes.apply(points, squashed, threat.norm.steepest(gradient))

    settings = {"n_iter": steps, "eps": threat.eps, "device": x.device, "logger": _SILENT}
    settings["norm"] = "L2" if isinstance(threat.norm, L2) else "Linf"
    attack = (APGDAttack_targeted if targeted else APGDAttack)(predict, **settings)
    right = torch.zeros(len(x), dtype=torch.long, device=x.device)
    attack.y_target = right + 1
    attack.init_hyperparam(x)
    noise = batch.uniform(f"apgd {targeted}")
    start = x + threat.eps * noise / per_image(threat.norm.distance(noise))
    with contextlib.suppress(_AllBroken):
        _, survived, _, points = attack.attack_single_run(x, right, x_init=start)
    found = best.result() if surrogate else torch.where(per_image(survived), x, points.detach())
    # The library's L2 projection can end a rounding error outside the ball.
    return threat.project(found, x) if isinstance(threat.norm, L2) else found


def _on_detector(name: str, targeted: bool) -> Attack:
    def run(context: AttackContext, batch: Batch, settings: Steps) -> Tensor:
        model = context.models.for_signs(context.threat)
        return apgd(model, batch, context.threat, settings.steps, targeted=targeted)

    return Attack(
        name=name,
        knows="detector",
        needs="gradient",
        settings=Steps,
        table="apgd",
        run=run,
        max_queries=lambda settings: settings.steps,
    )


CROSS_ENTROPY, TARGETED = _on_detector("apgd-ce", False), _on_detector("apgd-t", True)


def on_defense(name: str, model: Model, surrogate: Model) -> Attack:
    return Attack(
        name=name,
        knows="defense",
        needs="gradient",
        settings=Steps,
        table="apgd",
        run=lambda c, batch, s: apgd(model, batch, c.threat, s.steps, surrogate=surrogate),
        max_queries=lambda settings: settings.steps * (1 + (surrogate is not model)),
        stops_early=True,
    )
