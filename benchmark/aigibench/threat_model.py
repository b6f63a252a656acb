"""What an attacker may do to an image: a norm, and a budget in it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from aigibench.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

# The float32 rounding of x + eps.
SLACK = 2e-7
NORMS = ("linf", "l2")
_WALL_PASSES = 4


def per_image(values: Tensor) -> Tensor:
    """One value for each image, shaped to multiply a batch."""
    return values.view(-1, 1, 1, 1)


@dataclass(frozen=True)
class Linf:
    """No value of an image moves by more than the budget."""

    widest = 1.0  # the length of a change that moves every value by 1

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
class L2:
    """The change's Euclidean length, on the [0,1] scale, is at most the budget."""

    values: int = 1  # of one image

    @property
    def widest(self) -> float:
        return math.sqrt(self.values)

    def distance(self, delta: Tensor) -> Tensor:
        return delta.double().flatten(1).norm(dim=1).to(delta.dtype)

    def project(self, points: Tensor, x: Tensor, eps: float) -> Tensor:
        """What a value cannot use, because it meets 0 or 1, goes to the other values."""
        delta, budget = points - x, (eps * (1 - 2e-6)) ** 2
        wanted, room = delta.square(), (points.clamp(0, 1) - x).square()
        share = (budget / wanted.sum((1, 2, 3), True).clamp_min(1e-30)).clamp_max(1)
        for _ in range(_WALL_PASSES):
            stopped = share * wanted > room
            used, free = (t.sum((1, 2, 3), True) for t in (room * stopped, wanted * ~stopped))
            share = ((budget - used) / free.clamp_min(1e-30)).clamp_max(1).maximum(share)
        delta = (x + share.sqrt() * delta).clamp_(0, 1).sub_(x)
        return x + delta * per_image(
            (budget**0.5 / self.distance(delta)).nan_to_num(1).clamp_max(1)
        )

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient / per_image(self.distance(gradient).clamp_min(1e-38))

    def sample(self, noise: Tensor) -> Tensor:
        return noise / self.widest

    def label(self, eps: float) -> str:
        return f"L2 {eps:.4g}"


@dataclass(frozen=True)
class ThreatModel:
    eps: float
    norm: Linf | L2 = Linf()

    def __str__(self) -> str:
        return self.norm.label(self.eps)

    def with_eps(self, eps: float) -> ThreatModel:
        return replace(self, eps=eps)

    @property
    def per_value(self) -> float:
        """How far every value can move at once."""
        return self.eps / self.norm.widest

    def with_per_value(self, change: float) -> ThreatModel:
        return self.with_eps(change * self.norm.widest)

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
        return (linf if isinstance(self.norm, Linf) else l2) <= self.eps + SLACK


def of(norm: str, eps: float, values: int = 1) -> ThreatModel:
    return ThreatModel(eps, L2(values) if norm == "l2" else Linf())


def psnr(l2: float, values: int) -> float:
    """In dB, of a change of this length to an image of so many values."""
    return 10 * math.log10(values / l2**2) if l2 else math.inf


def format_eps(eps: float) -> str:
    return f"{eps * 255:.4g}/255"


def parse_eps(value: object, norm: str = "linf") -> float:
    """A budget on the [0,1] scale, from a number or a fraction such as `8/255`."""
    levels, slash, whole = str(value).partition("/")
    try:
        eps = float(levels) / float(whole if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise UserError(
            f"eps must be a number or a fraction such as 8/255, not {value!r}."
        ) from None
    if norm == "l2":
        if not 0 <= eps < math.inf:
            raise UserError(f"eps must be a finite length of at least 0, not {value}.")
        return eps
    if eps >= 1 and not slash:
        raise UserError(
            f"eps is on the [0,1] scale, so {eps:g} is no limit. Did you mean {eps:g}/255?"
        )
    if not 0 <= eps <= 1:
        raise UserError(f"eps must be between 0 and 255/255, not {value}.")
    return eps
