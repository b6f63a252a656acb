"""The `adaptive` column: attacks on the whole defense, cheapest first."""

from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor

from aigibench.attacks.apgd import apgd
from aigibench.attacks.paths import line, path
from aigibench.attacks.square import square
from aigibench.attacks.target import Model, Target
from aigibench.engine.replayed import Crafter
from aigibench.protocols import Protocol

# From rows to a candidate for each, and the model calls it took.
Stage = Callable[[Tensor], tuple[Tensor, Tensor]]


def stage(
    crafter: Crafter, attack: Callable[[Target], Tensor], model: Model | None = None
) -> Stage:
    def run(rows: Tensor) -> tuple[Tensor, Tensor]:
        target = crafter.target(rows, crafter.adaptive_calls).on(model or crafter.arena.whole)
        return attack(target), target.calls[rows]

    return run


def stages(crafter: Crafter, p: Protocol, seed: int) -> Iterator[tuple[str, Stage]]:
    """Lazily, so that a defense which falls to the first stages never pays for the later ones."""
    arena = crafter.arena
    walk = partial(path, eps=p.eps, **p.paths.model_dump())
    if arena.undefended and arena.rough:
        sprint = partial(walk, guide=arena.rough, lower=True, points=0)
        yield "lower bfloat16", stage(crafter, sprint, arena.rough)
    for name, guide in arena.guides.items():
        yield f"lower {name}", stage(crafter, partial(walk, guide=guide, lower=True))
        yield f"raise {name}", stage(crafter, partial(walk, guide=guide, lower=False))

    # Without a defense, some stages are AutoAttack's own searches, which are only run once.
    shared = arena.undefended and not arena.defense.random
    for name, guide in arena.guides.items():
        if shared and name == "bare":
            yield "apgd bare", partial(crafter.search, "apgd-ce")
        else:
            descend = partial(apgd, eps=p.eps, steps=p.apgd.steps, guide=guide)
            yield f"apgd {name}", stage(crafter, descend)

    if "bare" in arena.guides and not arena.undefended:

        def quietly(target: Target) -> Tensor:
            """Through the smallest change that fools the detector, which raises fewest alarms."""
            nearest, calls = crafter.search("adapt2", target.rows)
            target.calls[target.rows] += calls
            end = target.x + 4 * (nearest - target.x)
            return line(target, guide=arena.bare, end=end, eps=p.eps, points=p.paths.points)

        yield "nearest", stage(crafter, quietly)

    queries = max(1, p.square.queries // (p.draws if arena.defense.random else 1))
    search = partial(square, eps=p.eps, queries=queries, seed=seed)
    yield "square", partial(crafter.search, "square") if shared else stage(crafter, search)
    if "bpda" in arena.guides:
        yield "square inner", stage(crafter, partial(search, guide=arena.guides["bpda"]))
