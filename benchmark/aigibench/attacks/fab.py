"""The Fast Adaptive Boundary attack (Croce & Hein 2020), run by pyautoattack."""

from types import FunctionType

import torch
from pyautoattack import fab_base
from torch import Tensor

from aigibench.attacks.logits import logits
from aigibench.attacks.target import Target, each


def onto_plane(points: Tensor, normal: Tensor, offset: Tensor) -> Tensor:
    """The least L-inf move within [0,1] onto `normal . x = offset`, or as near as the box allows.

    Every value moves by one length, or less if it meets a wall. The library finds that length by
    sorting, which costs more than a small model's gradient. Here it grows until no more walls are
    met, which takes a few passes.
    """
    gap = offset[:, None] - (normal * points).sum(1, keepdim=True)
    way, weight = (normal * gap.sign()).sign_(), normal.abs()
    room = ((way + 1) / 2 - points).abs_()
    length, at_wall = gap.abs() / weight.sum(1, keepdim=True), weight * room
    while True:
        stopped = (room < length).float()
        still = (gap.abs() - (at_wall * stopped).sum(1, keepdim=True)).clamp_min_(0)
        longer = (still / (weight * (1 - stopped)).sum(1, keepdim=True)).nan_to_num_(1).clamp_(0, 1)
        if not (longer > length).any():
            return room.minimum(length.nan_to_num_(0)).mul_(way)
        length = length.maximum(longer)


class _Fab(fab_base.FABAttack):
    """The library's search, through the hooks that it offers to each framework."""

    attack_single_run = FunctionType(
        fab_base.FABAttack.attack_single_run.__code__,
        vars(fab_base) | {"projection_linf": onto_plane},
        argdefs=fab_base.FABAttack.attack_single_run.__defaults__,
    )

    def __init__(self, target: Target, eps: float, steps: int) -> None:
        super().__init__(n_iter=steps, eps=eps, targeted=True, device=target.x.device)
        self.target, self.target_class = target, 2

    def _predict_fn(self, points: Tensor) -> Tensor:
        return logits(torch.ones(len(points), device=points.device))  # only to rank two classes

    def _get_predicted_label(self, points: Tensor) -> Tensor:
        wrong = self.target.margin(points) < 0
        # The library drops clean images that it sees as wrong, which would shift the rows.
        return (wrong & (points != self.target.x).flatten(1).any(1)).long()

    def get_diff_logits_grads_batch_targeted(
        self, points: Tensor, label: Tensor, other: Tensor
    ) -> tuple[Tensor, Tensor]:
        margin, gradient = self.target.gradient(points)
        scale = self.target.model.scale
        return (-margin / scale).float()[:, None], (-gradient / scale)[:, None]


def fab(target: Target, *, eps: float, steps: int) -> Tensor:
    """The nearest misclassified point found, if it is within `eps`, or else the clean image."""
    x = target.x
    right = torch.zeros(len(x), dtype=torch.long, device=x.device)
    points = _Fab(target, eps, steps).attack_single_run(x, right, is_targeted=True)
    return torch.where(each((points - x).abs().amax((1, 2, 3)) <= eps), points, x)
