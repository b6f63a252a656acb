"""The replayed columns: crafted on the bare detector, with no knowledge of the defense."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from aigibench.attacks.apgd import apgd
from aigibench.attacks.carlini_wagner import carlini_wagner
from aigibench.attacks.fab import fab
from aigibench.attacks.pgd import pgd
from aigibench.attacks.square import square
from aigibench.attacks.target import Images, Target, each
from aigibench.engine.arena import Arena
from aigibench.protocols import Protocol

AUTOATTACK = ("apgd-ce", "apgd-t", "fab", "square")


class Search(NamedTuple):
    attack: Callable[[Target], Tensor]
    calls: int  # per image, at most


def budget(column: str, protocol: Protocol) -> float | None:
    """The L-inf budget. C&W has none, except that an eps of 0 allows no change at all."""
    if column in ("cw", "adapt2") and protocol.eps:
        return None
    return min(protocol.eps, protocol.adapt1.eps) if column == "adapt1" else protocol.eps


def searches(p: Protocol, seed: int) -> dict[str, Search]:
    small = p.adapt1.model_copy(update={"eps": budget("adapt1", p)})
    return {
        "pgd": Search(partial(pgd, eps=p.eps, **p.pgd.model_dump()), p.pgd.steps),
        "adapt1": Search(partial(pgd, **small.model_dump()), p.adapt1.steps),
        **{
            name: Search(partial(carlini_wagner, **cw.model_dump()), cw.rounds * cw.steps)
            for name, cw in (("cw", p.cw), ("adapt2", p.adapt2))
        },
        "apgd-ce": Search(partial(apgd, eps=p.eps, steps=p.apgd.steps), p.apgd.steps),
        "apgd-t": Search(partial(apgd, eps=p.eps, steps=p.apgd.steps, targeted=True), p.apgd.steps),
        "fab": Search(partial(fab, eps=p.eps, steps=p.fab.steps), 2 * p.fab.steps),
        "square": Search(
            partial(square, eps=p.eps, queries=p.square.queries, seed=seed), p.square.queries
        ),
    }


class Crafter:
    """Runs the searches for one unit of images, each at most once per image."""

    def __init__(self, arena: Arena, images: Images, protocol: Protocol, seed: int) -> None:
        self.arena, self.images, self.searches = arena, images, searches(protocol, seed)
        self.adaptive_calls = 1 + protocol.square.queries // 4  # only paces the progress bar
        self.advance: Callable[[float], None] = lambda images: None
        self._found: dict[str, tuple[Tensor, Tensor]] = {}

    def target(self, rows: Tensor, most_calls: int, calls: Tensor | None = None) -> Target:
        """The bare detector on `rows`, with a counter of calls that also moves the progress bar."""
        calls = torch.zeros(len(self.images.x), dtype=torch.long) if calls is None else calls
        return Target(
            self.arena.bare, self.images, rows, calls, lambda n: self.advance(n / most_calls)
        )

    def search(self, name: str, rows: Tensor) -> tuple[Tensor, Tensor]:
        """A search's own result for `rows`, and the model calls that each took."""
        if name not in self._found:
            self._found[name] = self.images.x.clone(), torch.zeros(len(self.images.x)).long()
        points, calls = self._found[name]
        if len(new := rows[calls[rows] == 0]):
            attack, most_calls = self.searches[name]
            points[new] = attack(self.target(new, most_calls, calls))
        return points[rows], calls[rows]

    def column(self, name: str, rows: Tensor) -> tuple[Tensor, Tensor]:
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
