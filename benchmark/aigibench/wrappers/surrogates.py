"""Surrogates: differentiable models that stand in for a defense while an attack searches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from aigibench.adapter import classes, outputs
from aigibench.wrappers import backward_approximations as backward
from aigibench.wrappers import bpda
from aigibench.wrappers.batch import Batch, Model
from aigibench.wrappers.checked import CheckedModule, Forward
from aigibench.wrappers.eot import EOT
from aigibench.wrappers.margin import MarginModel


def _through(defense: MarginModel, forward: Forward) -> MarginModel:
    model = replace(defense, forward=forward)
    return replace(model, mean_margin=True) if isinstance(model, EOT) else model


@dataclass(frozen=True)
class _Objective:
    """A defense's own `objective(x, labels)`, in the place of a margin."""

    defense: MarginModel
    objective: Callable[[Tensor, Tensor], Tensor]

    @property
    def scale(self) -> float:
        return self.defense.scale

    def _as_logit(self, x: Tensor, label: int) -> Tensor:
        labels = torch.full((len(x),), label, device=x.device)
        return (2 * label - 1) * self.objective(x.clone(), labels)

    def gradient(self, points: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        values, gradient = points.new_zeros(len(points)).double(), torch.zeros_like(points)
        for label in (0, 1):
            some = (batch.fake == label).nonzero()[:, 0]
            model = _through(self.defense, partial(self._as_logit, label=label))
            values[some], gradient[some] = model.gradient(points[some], batch[some])
        return values, gradient

    def margin(self, points: Tensor, batch: Batch, early_exit: bool = False) -> Tensor:
        return self.gradient(points, batch)[0]


def _candidates(defense: CheckedModule) -> dict[str, Forward]:
    if not (inner := bpda.inner_classifiers(defense)):
        return {"straight-through": partial(bpda.straight_through, defense.module)}
    through = partial(bpda.BPDA, defense.module, inner)
    found: dict[str, Forward] = {"bpda": through(backward.identity)}
    off_grid = (defense.pair[:1] + 0.4 / 255).clamp(0, 1)  # so that rounding shows
    calls = through(backward.identity).calls(off_grid)
    if not all(torch.equal(seen, off_grid) for _, seen, _ in calls):
        found |= {f"bpda-{lossy.__name__}": through(lossy) for lossy in backward.LOSSY}
    if len(calls) > 1:
        found["bpda-last"] = through(backward.identity, last=True)
    return found | {"inner": through(None)}


def of(defense: MarginModel, undefended: bool) -> dict[str, Model]:
    """Those that the defense offers, and those found inside it whose gradients differ."""
    checked = defense.checked
    found: dict[str, Model] = {}
    if checked.differentiable and (checked.random or not undefended):
        found["own"] = defense
    if offered := checked.module.offers("surrogate"):

        def surrogate(x: Tensor) -> Tensor:
            scores = outputs.scores(offered(x.clone()), len(x))
            return classes.log_odds(scores, checked.module.mask(scores.shape[1]))

        found["surrogate"] = _through(defense, surrogate)
    known = [checked.gradient] if undefended else []
    for name, forward in _candidates(checked).items():
        gradient = checked.gradient_of(forward)
        if gradient is not None and (name == "bpda" or gradient.nan_to_num().any()):
            if not any(other is not None and torch.equal(gradient, other) for other in known):
                found[name] = _through(defense, forward)
            known.append(gradient)
    if objective := checked.module.offers("objective"):
        found["objective"] = _Objective(defense, objective)
    return found
