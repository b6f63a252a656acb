"""What an attacker may do to an image: a norm, and a budget in it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from aigibench.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

# The float32 rounding of x + eps.
SLACK = 2e-7


def per_image(values: Tensor) -> Tensor:
    """One value for each image, shaped to multiply a batch."""
    return values.view(-1, 1, 1, 1)


@dataclass(frozen=True)
class Linf:
    """No value of an image moves by more than the budget."""

    def distance(self, delta: Tensor) -> Tensor:
        return delta.abs().amax((1, 2, 3))

    def project(self, points: Tensor, x: Tensor, eps: float) -> Tensor:
        return points.clamp(x - eps, x + eps)

    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of length 1 that gains the most."""
        return gradient.sign()

    def sample(self, noise: Tensor) -> Tensor:
        """A random change of length at most 1, from values that are uniform in [-1,1)."""
        return noise

    def label(self, eps: float) -> str:
        return f"L-inf {format_eps(eps)}"


@dataclass(frozen=True)
class ThreatModel:
    eps: float
    norm: Linf = Linf()

    def __str__(self) -> str:
        return self.norm.label(self.eps)

    def with_eps(self, eps: float) -> ThreatModel:
        return replace(self, eps=eps)

    def project(self, points: Tensor, x: Tensor) -> Tensor:
        """The nearest points that are images, and within the budget of `x`."""
        return self.norm.project(points, x, self.eps).clamp_(0, 1)

    def step(self, points: Tensor, x: Tensor, gradient: Tensor, share: float) -> Tensor:
        """Go against the gradient by this share of the budget, and project."""
        return self.project(points - share * self.eps * self.norm.steepest(gradient), x)

    def sample(self, x: Tensor, noise: Tensor) -> Tensor:
        return self.project(x + self.eps * self.norm.sample(noise), x)

    def contains(self, *, linf: float, l2: float) -> bool:
        """Whether a change of these sizes is within the budget."""
        return linf <= self.eps + SLACK


def format_eps(eps: float) -> str:
    return f"{eps * 255:.4g}/255"


def parse_eps(value: object) -> float:
    """A budget on the [0,1] scale, from a number or a fraction such as `8/255`."""
    levels, slash, of = str(value).partition("/")
    try:
        eps = float(levels) / float(of if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise UserError(
            f"eps must be a number or a fraction such as 8/255, not {value!r}."
        ) from None
    if eps >= 1 and not slash:
        raise UserError(
            f"eps is on the [0,1] scale, so {eps:g} is no limit. Did you mean {eps:g}/255?"
        )
    if not 0 <= eps <= 1:
        raise UserError(f"eps must be between 0 and 255/255, not {value}.")
    return eps
