"""The `adaptive` column: attacks on the whole defense, cheapest first."""

from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor

from aigibench.attacks.apgd import apgd
from aigibench.attacks.paths import path
from aigibench.attacks.square import square
from aigibench.attacks.target import Model, Target
from aigibench.engine.margins import Guided
from aigibench.engine.replayed import Crafter
from aigibench.protocols import Protocol

# From rows to a candidate for each, and the model calls it took.
Stage = Callable[[Tensor], tuple[Tensor, Tensor]]


def stages(crafter: Crafter, p: Protocol, seed: int) -> Iterator[tuple[str, Stage]]:
    arena = crafter.arena

    def stage(attack: Callable[[Target], Tensor], model: Model, most_calls: int) -> Stage:
        def run(rows: Tensor) -> tuple[Tensor, Tensor]:
            target = crafter.target(rows, most_calls).on(model)
            return attack(target), target.calls[rows]

        return run

    walk = partial(path, eps=p.eps, **p.paths.model_dump())
    walk_calls = 4 * (p.paths.steps + p.paths.points)
    if arena.rough and arena.undefended:
        sprint = partial(walk, guide=arena.rough, lower=True, points=0)
        yield "lower-bfloat16", stage(sprint, arena.rough, walk_calls)
    yield "lower", stage(partial(walk, guide=arena.bare, lower=True), arena.whole, walk_calls)
    yield "raise", stage(partial(walk, guide=arena.bare, lower=False), arena.whole, walk_calls)

    if arena.undefended and not arena.defense.random:
        # The whole defense is the bare detector, so these are AutoAttack's own searches.
        yield "apgd", partial(crafter.search, "apgd-ce")
        yield "square", partial(crafter.search, "square")
        return
    descend = partial(apgd, eps=p.eps, steps=p.apgd.steps, early_exit=True)
    if arena.defense.differentiable:
        yield "apgd", stage(descend, arena.whole, 4 * p.apgd.steps)
    yield "apgd-bare", stage(descend, Guided(arena.whole, arena.bare), 8 * p.apgd.steps)
    queries = max(1, p.square.queries // (p.draws if arena.defense.random else 1))
    yield (
        "square",
        stage(partial(square, eps=p.eps, queries=queries, seed=seed), arena.whole, 4 * queries),
    )
