"""What an attack sees: some images, and a model's margin on points near them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from aigibench import randomness


class Model(Protocol):
    """A margin is above 0 while the model is right, below 0 once it is wrong, and never 0."""

    @property
    def scale(self) -> float:
        """The size of a typical margin."""

    def margin(self, points: Tensor, target: "Target") -> Tensor: ...

    def gradient(self, points: Tensor, target: "Target") -> tuple[Tensor, Tensor]: ...


@dataclass(frozen=True)
class Images:
    x: Tensor  # (N,3,H,W)
    fake: Tensor  # (N,) bool
    seeds: Tensor  # (N,) int64 on the CPU, from the run's seed and each image's content


@dataclass(frozen=True)
class Target:
    """A model and some `rows` of the images. Indexing gives the target for fewer rows."""

    model: Model
    images: Images
    rows: Tensor  # on the CPU
    calls: Tensor  # model calls so far, for each of the images
    on_call: Callable[[int], None] = lambda images: None
    # A model may give infinity for a margin above 0, if the exact one would take it longer.
    hasty: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor) -> "Target":
        return replace(self, rows=self.rows[rows.cpu()])

    def on(self, model: Model) -> "Target":
        return replace(self, model=model)

    def around(self, points: Tensor) -> "Target":
        """The same target, with `points` in the place of its images."""
        x = self.images.x.index_copy(0, self.rows.to(points.device), points)
        return replace(self, images=replace(self.images, x=x))

    @cached_property
    def x(self) -> Tensor:
        return self.images.x[self.rows]

    @property
    def fake(self) -> Tensor:
        return self.images.fake[self.rows]

    @property
    def seeds(self) -> list[int]:
        return self.images.seeds[self.rows].tolist()

    def margin(self, points: Tensor) -> Tensor:
        return self.model.margin(points, self)

    def gradient(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The margin and its gradient."""
        return self.model.gradient(points, self)

    def count(self, calls: int) -> None:
        self.calls[self.rows] += calls
        self.on_call(len(self))

    def uniform(self, purpose: str, shape: tuple[int, ...] | None = None) -> Tensor:
        """Noise in [-1,1) for each image, whichever others share its batch."""
        generators = (randomness.generator(seed, purpose) for seed in self.seeds)
        draws = [torch.rand(shape or self.x.shape[1:], generator=g) for g in generators]
        return torch.stack(draws).to(self.x.device) * 2 - 1

    def project(self, points: Tensor, eps: float) -> Tensor:
        return points.clamp(self.x - eps, self.x + eps).clamp_(0, 1)


def each(values: Tensor) -> Tensor:
    """One value per image, shaped to multiply a batch."""
    return values.view(-1, 1, 1, 1)


class Best:
    """The lowest-margin point seen for each image. An image closes once it is broken."""

    def __init__(self, target: Target) -> None:
        self.target, self.points = target, target.x.clone()
        self.margins = torch.full((len(target),), torch.inf, dtype=torch.float64).to(
            target.x.device
        )

    @property
    def open(self) -> Tensor:
        return (self.margins > 0).nonzero()[:, 0]

    def record(self, rows: Tensor, points: Tensor, margins: Tensor) -> None:
        better = margins < self.margins[rows]
        self.margins[rows[better]], self.points[rows[better]] = margins[better], points[better]

    def offer(self, rows: Tensor, points: Tensor) -> None:
        self.record(rows, points, self.target[rows].margin(points))


class LazyBest(Best):
    """The same result, but unbroken points are only ranked for images that no later one breaks.

    One right draw shows that a random defense is unbroken. Ranking the point takes all of them.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._unranked: list[tuple[Tensor, Tensor, Tensor]] = []

    def offer(self, rows: Tensor, points: Tensor) -> None:
        calls = self.target.calls.clone()  # they seed the draws
        margins = replace(self.target, hasty=True)[rows].margin(points)
        self.record(rows, points, margins)
        if (unranked := margins.isinf()).any():
            self._unranked.append((rows[unranked], points[unranked], calls))

    def finish(self) -> Tensor:
        for rows, points, calls in self._unranked:
            left = self.margins[rows] > 0
            then = replace(self.target, calls=calls, on_call=lambda images: None)
            self.record(rows[left], points[left], then[rows[left]].margin(points[left]))
        return self.points
