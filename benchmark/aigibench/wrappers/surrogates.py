"""Surrogates: differentiable models that stand in for a defense while an attack searches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count, islice

import torch
from torch import Tensor

from aigibench import devices, randomness
from aigibench.adapter import classes, outputs
from aigibench.wrappers import backward_approximations as backward
from aigibench.wrappers import bpda, heads
from aigibench.wrappers.batch import Batch, Model
from aigibench.wrappers.checked import CheckedModule, Forward
from aigibench.wrappers.eot import EOT
from aigibench.wrappers.lifting import Lifted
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
            if len(some):
                model = _through(self.defense, partial(self._as_logit, label=label))
                values[some], gradient[some] = model.gradient(points[some], batch[some])
        return values, gradient

    def margin(self, points: Tensor, batch: Batch) -> Tensor:
        return self.gradient(points, batch)[0]


def _by_bpda(defense: CheckedModule, transparent: bool) -> Iterator[tuple[str, Forward]]:
    if not (inner := bpda.inner_classifiers(defense)):
        return
    through = partial(bpda.BPDA, defense.module, inner)
    off_grid = (defense.pair[:1] + 0.4 / 255).clamp(0, 1)  # so that rounding shows
    calls = through(backward.identity).calls(off_grid)
    changes = not (transparent or all(torch.equal(seen, off_grid) for _, seen, _ in calls))
    if changes and (traced := backward.traced(through(backward.identity).inputs, off_grid)):
        yield "bpda-traced", through(traced)
    yield "bpda", through(backward.identity)
    if changes:
        yield from ((f"bpda-{lossy.__name__}", through(lossy)) for lossy in backward.LOSSY)
    if len(calls) > 1:
        yield "bpda-last", through(backward.identity, last=True)
    yield "inner", through(None)


def _decides_in_torchscript(module: torch.nn.Module) -> bool:
    """No mode sees inside a script, so its graph is read."""
    deciding = "gt", "ge", "lt", "le", "where", "sign", "round", "floor", "argmax", "detach"
    scripts = (part for part in module.modules() if isinstance(part, torch.jit.ScriptModule))
    graphs = filter(None, (getattr(script, "inlined_graph", None) for script in scripts))
    nodes = (
        node
        for graph in graphs
        for name in deciding
        for node in graph.findAllNodes(f"aten::{name}")
    )
    return any(isinstance(node.output().type(), torch.TensorType) for node in nodes)


class Surrogates:
    """They are found one by one as they are asked for, since the first often break every image."""

    def __init__(
        self, defense: MarginModel, bare: Model | None, undefended: bool, eps: float
    ) -> None:
        self._defense, self._checked, self._eps = defense, defense.checked, eps
        self._bare, self._undefended = bare, undefended
        self._found: list[tuple[str, Model]] = []
        self._more = self._search()

    def __iter__(self) -> Iterator[tuple[str, Model]]:
        for i in count():
            with randomness.seeded(0):
                self._found += islice(self._more, int(i == len(self._found)))
            if i == len(self._found):
                return
            yield self._found[i]

    @cached_property
    def _lifted(self) -> Lifted | None:
        try:
            with randomness.seeded(0):
                return Lifted(self._checked.module, self._checked.probe[:4])
        except (RuntimeError, TypeError, ValueError) as error:  # not all code can take a gradient
            if devices.is_out_of_memory(error):
                return Lifted(self._checked.module, self._checked.probe[:1])
            return None

    @cached_property
    def transparent(self) -> bool:
        checked = self._checked
        offers = checked.module.offers("surrogate") or checked.module.offers("objective")
        if (
            checked.random
            or offers
            or not checked.has_slope
            or _decides_in_torchscript(checked.module)
        ):
            return False
        return self._lifted is not None and not self._lifted.first.needed

    @property
    def follow_the_defense(self) -> bool:
        """The bare detector may be a decoy, and a head on the pixels knows nothing of the model."""
        own = self._undefended and self._checked.has_slope
        return own or any(kind != "bare" and not kind.endswith("pixels") for kind, _ in self)

    def _offered(self, x: Tensor) -> Tensor:
        module = self._checked.module
        scores = outputs.scores(module.offers("surrogate")(x.clone()), len(x))  # type: ignore[misc]
        return classes.log_odds(scores, module.mask(scores.shape[1]))

    def _inside(self) -> Iterator[tuple[str, Forward]]:
        checked, lifted = self._checked, self._lifted
        if lifted and lifted.first.needed:
            yield "lifted", lifted
        yield from _by_bpda(checked, self.transparent)
        if lifted and lifted.first.differentiates:
            yield "second order", Lifted(checked.module, checked.probe[:4], second_order=True)
        if lifted and lifted.first.exits and not checked.random:
            yield from heads.fitted(checked, lifted, self._eps)

    def _search(self) -> Iterator[tuple[str, Model]]:
        defense, checked = self._defense, self._checked
        if self._bare:
            yield "bare", self._bare
        if checked.module.offers("surrogate"):
            yield "surrogate", _through(defense, self._offered)
        if objective := checked.module.offers("objective"):
            yield "objective", _Objective(defense, objective)
        known = [checked.gradient] if checked.gradient is not None else []
        if checked.has_slope and (checked.random or not self._undefended):
            yield "own", _through(defense, checked.module)
        for name, forward in self._inside():
            gradient = checked.gradient_of(forward)
            if gradient is not None and (name == "bpda" or gradient.nan_to_num().any()):
                # Square searches on the logits of `bpda`, so that one stays in any case.
                if name == "bpda" or not any(_alike(gradient, other) for other in known):
                    yield name, _through(defense, forward)
                known.append(gradient)


def _alike(a: Tensor, b: Tensor) -> bool:
    """Attacks only take a gradient's signs."""
    return bool((a.sign() == b.sign()).float().mean() > 0.99)
