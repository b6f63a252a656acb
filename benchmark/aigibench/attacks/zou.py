"""The columns of Zou 2023. They attack the whole defense, and stop at the first wrong answer."""

from torch import Tensor

from aigibench.attacks.apgd import apgd
from aigibench.attacks.spatial import worst_of
from aigibench.attacks.target import Best, Target
from aigibench.engine.judge import check
from aigibench.engine.replayed import Crafter, Search
from aigibench.protocols import Protocol


def column(crafter: Crafter, p: Protocol, name: str, rows: Tensor) -> tuple[Tensor, Tensor]:
    arena = crafter.arena
    guide = arena.for_signs(p.eps) if "bare" in arena.guides else next(iter(arena.guides.values()))
    model = guide if arena.undefended and "bare" in arena.guides else arena.whole

    def descend(target: Target) -> Tensor:
        points = apgd(target.on(model), eps=p.eps, steps=p.apgd.steps, guide=guide)
        check(target.x, points, p.eps)
        return points

    def both(target: Target) -> Tensor:
        best = Best(target.on(model))
        for part in ("apgd", "w10"):
            if len(left := best.open):
                points, calls = column(crafter, p, part, target[left].rows)
                target.calls[target[left].rows] += calls
                best.offer(left, points)
        if len(left := best.open):
            moved, _ = column(crafter, p, "w10", target[left].rows)
            best.offer(left, descend(target[left].around(moved)))
        return best.points

    def move(target: Target) -> Tensor:
        return worst_of(target.on(model), **p.w10.model_dump())

    searches = {
        "apgd": Search(descend, p.apgd.steps),
        "w10": Search(move, p.w10.tries),
        "apgd-w10": Search(both, p.apgd.steps),
    }
    return crafter.once(name, rows, searches[name])
