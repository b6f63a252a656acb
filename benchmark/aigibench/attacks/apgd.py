"""Auto-PGD (Croce & Hein 2020), run by pyautoattack."""

import contextlib
import logging

import torch
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted
from torch import Tensor

from aigibench.attacks.logits import Logits
from aigibench.attacks.target import Best, Model, Target, each

# The library warns of zero gradients batch by batch; a run reports them once, as a flag.
_SILENT = logging.Logger("apgd", logging.ERROR)
# DLR needs four logits. No squashed margin comes near these two.
_UNUSED_CLASSES = (-1e4, -1e4)


class _AllBroken(Exception):
    pass


def apgd(
    target: Target, *, eps: float, steps: int, targeted: bool = False, guide: Model | None = None
) -> Tensor:
    """APGD-CE, or APGD-T with its one possible target.

    As in the library, the result is the last misclassified iterate, or the clean image. With a
    `guide`, the steps lower the guide's margin, and the result is the first iterate that breaks
    the target, or the one that comes closest.
    """
    x, best = target.x, Best(target)
    guided = target.on(guide or target.model)

    def predict(points: Tensor) -> Tensor:
        at = points.detach()
        if guide:
            rows = best.open
            margin, gradient = torch.ones_like(best.margins), torch.zeros_like(at)
            margin[rows], gradient[rows] = guided[rows].gradient(at[rows])
            if guide is target.model:
                best.record(rows, at[rows], margin[rows])
            else:
                best.offer(rows, at[rows])
            if not len(best.open):
                raise _AllBroken
        else:
            margin, gradient = target.gradient(at)
        # APGD only compares losses and takes the gradient's sign, so a monotone squashing leaves
        # its steps as they are. Without it, cross-entropy is flat beyond a margin of 17.
        squashed = (margin / guided.model.scale).asinh()
        return Logits.apply(points, squashed, gradient.sign(), _UNUSED_CLASSES)

    settings = {"n_iter": steps, "eps": eps, "device": x.device, "logger": _SILENT}
    attack = (APGDAttack_targeted if targeted else APGDAttack)(predict, **settings)
    right = torch.zeros(len(x), dtype=torch.long, device=x.device)
    attack.y_target = right + 1
    attack.init_hyperparam(x)
    noise = target.uniform(f"apgd {targeted}")
    start = x + eps * noise / each(noise.abs().amax((1, 2, 3)))
    with contextlib.suppress(_AllBroken):
        _, survived, _, points = attack.attack_single_run(x, right, x_init=start)
    return best.points if guide else torch.where(each(survived), x, points.detach())
