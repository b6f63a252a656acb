"""Projected gradient descent (Madry et al. 2018)."""

from torch import Tensor

from aigibench.attacks.target import Target


def pgd(
    target: Target, *, eps: float, steps: int, step: float, random_start: bool = True
) -> Tensor:
    """The last iterate.

    With two classes the margin's gradient has the sign of the cross-entropy's, and does not vanish.
    """
    points = target.x
    if random_start:
        points = target.project(points + eps * target.uniform("pgd"), eps)
    for _ in range(steps):
        _, gradient = target.gradient(points)
        points = target.project(points - step * eps * gradient.sign(), eps)
    return points
