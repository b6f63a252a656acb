"""The models that one run's attacks search on, and its judge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from aigibench.attacks.target import Model, Target
from aigibench.engine import repeats, stand_ins, taps
from aigibench.engine.chunks import Chunks
from aigibench.engine.contract import Subject
from aigibench.engine.fast import Forward, accelerate
from aigibench.engine.judge import Judge
from aigibench.engine.margins import Margins
from aigibench.engine.mixed import Mixed
from aigibench.entries import links


class Arena:
    def __init__(self, detector: Subject, defense: Subject, chunks: Chunks, draws: int) -> None:
        self.detector, self.defense = detector, defense
        self.undefended = defense is detector
        repeated = repeats.repeated_in(defense, detector)
        self.whole = Margins(defense, defense, chunks, draws, repeated=repeated)
        self.judge = Judge(self.whole)

    @cached_property
    def _copies(self) -> tuple[Forward, Forward | None]:
        return accelerate(self.detector)

    @cached_property
    def bare(self) -> Margins:
        """The detector alone, in float32."""
        return Margins(self.detector, self._copies[0], self.whole.chunks, guard=1e-4)

    @cached_property
    def rough(self) -> Margins | None:
        """The detector in bfloat16. What it misses is searched for again in float32."""
        forward = self._copies[1]
        return replace(self.bare, forward=forward, guard=0.05) if forward else None

    def for_signs(self, eps: float) -> Model:
        """The detector for PGD and APGD. bfloat16 rounds a pixel by up to 0.5/255."""
        if self.rough is None or eps < 4 / 255:
            return self.bare
        return Mixed(replace(self.rough, guard=0), self.bare)

    @cached_property
    def guides(self) -> dict[str, Model]:
        """Every model whose gradient may lead to a point that the defense gets wrong."""
        defense = self.defense
        found: dict[str, Model] = {"bare": self.bare} if self.detector.differentiable else {}
        if defense.differentiable and (defense.random or not self.undefended):
            found["own"] = self.whole
        for name, forward in self._unmasked().items():
            found[name] = replace(self.whole, forward=forward, soft=True)
        if callable(objective := getattr(defense.module, "objective", None)):
            found["objective"] = _Objective(self.whole, objective)
        return found

    def _unmasked(self) -> dict[str, Forward]:
        defense, found = self.defense, {}
        if callable(surrogate := getattr(defense.module, "surrogate", None)):
            found["surrogate"] = lambda x: links.plain(surrogate, x.clone())
        if self.undefended and getattr(defense.module, "architecture", None):
            return found  # the zoo's detectors hide nothing

        def straight_through(x: Tensor) -> Tensor:
            with taps.StraightThrough():
                return defense(x)

        candidates: dict[str, Forward] = {"straight-through": straight_through}
        if networks := taps.cores(defense):
            tap = partial(taps.Tap, defense, networks)
            candidates = {"bpda": tap(stand_ins.identity)}
            off_grid = (defense.pair[:1] + 0.4 / 255).clamp(0, 1)  # so that rounding shows
            calls = tap(stand_ins.identity).calls(off_grid)
            if not all(torch.equal(seen, off_grid) for _, seen, _ in calls):
                candidates |= {f"bpda-{s.__name__}": tap(s) for s in stand_ins.LOSSY}
            if len(calls) > 1:
                candidates["bpda-last"] = tap(stand_ins.identity, last=True)
            candidates["inner"] = tap(None)
        known = [defense.gradient] if self.undefended else []
        for name, forward in candidates.items():
            gradient = defense.gradient_of(forward)
            if gradient is not None and (name == "bpda" or gradient.nan_to_num().any()):
                if not any(other is not None and torch.equal(gradient, other) for other in known):
                    found[name] = forward
                known.append(gradient)
        return found


@dataclass(frozen=True)
class _Objective:
    """A defense's own `objective(x, labels)`, in the place of a margin."""

    whole: Margins
    objective: Callable[[Tensor, Tensor], Tensor]

    @property
    def scale(self) -> float:
        return self.whole.scale

    def gradient(self, points: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        values, gradient = (
            points.new_zeros(len(points), dtype=torch.float64),
            torch.zeros_like(points),
        )
        for label in (0, 1):

            def as_logit(x: Tensor, label: int = label) -> Tensor:
                labels = torch.full((len(x),), label, device=x.device)
                return (2 * label - 1) * self.objective(x.clone(), labels)

            rows = (target.fake == label).nonzero()[:, 0]
            model = replace(self.whole, forward=as_logit, soft=True)
            values[rows], gradient[rows] = model.gradient(points[rows], target[rows])
        return values, gradient

    def margin(self, points: Tensor, target: Target) -> Tensor:
        return self.gradient(points, target)[0]
