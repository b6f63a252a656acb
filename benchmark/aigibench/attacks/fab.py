"""The Fast Adaptive Boundary attack (Croce & Hein 2020), run by pyautoattack."""

import torch
from pyautoattack.fab_base import FABAttack
from torch import Tensor

from aigibench.attacks.logits import logits
from aigibench.attacks.target import Target, each


class _Fab(FABAttack):
    """The library's search, through the hooks that it offers to each framework."""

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
