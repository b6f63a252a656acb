"""The replayed columns: crafted on the bare detector, with no knowledge of the defense."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from aigibench.attacks.apgd import apgd
from aigibench.attacks.carlini_wagner import carlini_wagner
from aigibench.attacks.fab import fab
from aigibench.attacks.pgd import pgd
from aigibench.attacks.square import square
from aigibench.attacks.target import Images, Target, each
from aigibench.columns import CLEAN, DIFFUSION, RAW, degraded
from aigibench.engine.arena import Arena
from aigibench.engine.shelf import Shelf
from aigibench.protocols import Protocol

AUTOATTACK = ("apgd-ce", "apgd-t", "fab", "square")


class Search(NamedTuple):
    attack: Callable[[Target], Tensor]
    calls: int  # per image, at most


def budget(column: str, protocol: Protocol) -> float | None:
    """The L-inf budget, or None if there is none. An eps of 0 turns every attack off."""
    if degraded(column):
        return None
    if column == CLEAN or not protocol.eps:
        return 0
    if column in ("cw", "adapt2", "w10", "apgd-w10") or column.endswith(RAW):
        return None
    return min(protocol.eps, protocol.adapt1.eps) if column == "adapt1" else protocol.eps


def searches(arena: Arena, p: Protocol, seed: int) -> dict[str, Search]:
    def by_signs(attack: Callable[..., Tensor], eps: Any, steps: int, **settings: Any) -> Search:
        bound = partial(attack, eps=eps, steps=steps, **settings)
        return Search(lambda target: bound(target.on(arena.for_signs(eps))), steps)

    return {
        "pgd": by_signs(pgd, p.eps, p.pgd.steps, step=p.pgd.step),
        "adapt1": by_signs(pgd, budget("adapt1", p), p.adapt1.steps, step=p.adapt1.step),
        **{
            name: Search(partial(carlini_wagner, **cw.model_dump()), cw.rounds * cw.steps)
            for name, cw in (("cw", p.cw), ("adapt2", p.adapt2))
        },
        "apgd-ce": by_signs(apgd, p.eps, p.apgd.steps),
        "apgd-t": by_signs(apgd, p.eps, p.apgd.steps, targeted=True),
        "fab": Search(partial(fab, eps=p.eps, steps=p.fab.steps), 2 * p.fab.steps),
        "square": Search(
            partial(square, eps=p.eps, queries=p.square.queries, seed=seed), p.square.queries
        ),
    }


class Workshop(NamedTuple):
    """What all units of a run share."""

    arena: Arena
    protocol: Protocol
    seed: int
    searches: dict[str, Search]
    shelf: Shelf | None
    crafted_on: tuple[str, ...]  # with an image's seed, all that a search's result depends on


class Crafter:
    """Runs the searches for one unit of images, each at most once per image."""

    def __init__(self, workshop: Workshop, images: Images) -> None:
        self.workshop, self.arena, self.images = workshop, workshop.arena, images
        self.adaptive_calls = 1 + workshop.protocol.square.queries // 4  # paces the progress bar
        self.advance: Callable[[float], None] = lambda images: None
        self._found: dict[str, tuple[Tensor, Tensor]] = {}

    def target(self, rows: Tensor, most_calls: int, calls: Tensor | None = None) -> Target:
        """The bare detector on `rows`, with a counter of calls that also moves the progress bar."""
        calls = torch.zeros(len(self.images.x), dtype=torch.long) if calls is None else calls
        return Target(
            self.arena.bare, self.images, rows, calls, lambda n: self.advance(n / most_calls)
        )

    def once(
        self, name: str, rows: Tensor, search: Search, shelf: Shelf | None = None
    ) -> tuple[Tensor, Tensor]:
        """A search's own result for `rows`, and the model calls that each took."""
        if name not in self._found:
            self._found[name] = self.images.x.clone(), torch.zeros(len(self.images.x)).long()
        points, calls = self._found[name]
        keys = [(self.workshop.crafted_on, name, seed) for seed in self.images.seeds.tolist()]
        for i in rows[calls[rows] == 0].tolist():
            if shelf and (kept := shelf.take(keys[i])):
                points[i], calls[i] = kept
        if len(new := rows[calls[rows] == 0]):
            points[new] = search.attack(self.target(new, search.calls, calls))
            for i in new.tolist():
                if shelf:
                    shelf.put(keys[i], points[i], int(calls[i]))
        return points[rows], calls[rows]

    def search(self, name: str, rows: Tensor) -> tuple[Tensor, Tensor]:
        """A search on the bare detector, which another defense may already have paid for."""
        return self.once(name, rows, self.workshop.searches[name], self.workshop.shelf)

    def column(self, name: str, rows: Tensor) -> tuple[Tensor, Tensor]:
        if name in DIFFUSION:
            points, calls = self.search(name.removesuffix(RAW), rows)
            eps = budget(name, self.workshop.protocol)
            return points if eps is None else self.target(rows, 1).project(points, eps), calls
        if name != "aa" and name not in AUTOATTACK:
            return self.search(name, rows)
        # As in the library: each attack gets the images that the detector still has right, and
        # an image that none of them breaks stays as it is.
        points, calls = self.images.x[rows], torch.zeros_like(rows)
        bare = self.target(rows, 10**9).on(replace(self.arena.bare, guard=0))
        left = (bare.margin(points) > 0).nonzero()[:, 0].cpu()
        for part in AUTOATTACK if name == "aa" else (name,):
            if len(left):
                found, spent = self.search(part, rows[left])
                broken = bare[left].margin(found) < 0
                points[left] = torch.where(each(broken), found, points[left])
                calls[left] += spent
                left = left[~broken.cpu()]
        return points, calls
