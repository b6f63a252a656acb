"""The attacker who sees the detector's answers, and may ask only so often.

It is the hybrid attack of Suya et al. 2020: the first queries try changes that were made without
the detector, and Square's random search (Andriushchenko et al. 2020) goes on from the best of them.
Equal scores are accepted, so on hard labels it keeps trying new corners of the ball.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from aigibench.attacks import square, transfer
from aigibench.attacks.base import Attack, AttackContext, unbounded
from aigibench.attacks.degradations import degrade
from aigibench.attacks.whole_files import Files
from aigibench.threat_model import per_image
from aigibench.wrappers.batch import Batch
from aigibench.wrappers.eot import EOT

_EDITS = ("jpeg", 75), ("blur", 1), ("scale", 50)
_CONFIRMATIONS = 2  # more queries, for a wrong answer of a random defense


class _Search:
    """The best files so far. Each call of the defense is one query for each image."""

    def __init__(self, context: AttackContext, files: Files, budget: int) -> None:
        model = context.models.search_defense
        self.model = replace(model, draws=1) if isinstance(model, EOT) else model
        self.repeats, self.budget = _CONFIRMATIONS * context.models.random, budget
        self.files, self.before = files, files.batch.queries
        self.best, self.points = files.pixels.clone(), files.batch.x.clone()
        self.margins = self._margins(self.points, torch.arange(len(files)))
        files.batch.credit("clean")

    def _may_ask(self) -> Tensor:
        return self.files.batch.queries - self.before < self.budget

    def left(self) -> Tensor:
        return ((self.margins > 0) & self._may_ask()).nonzero()[:, 0]

    def _margins(self, points: Tensor, some: Tensor) -> Tensor:
        margins = self.model.margin(points, self.files.batch[some]).cpu()
        for _ in range(self.repeats):
            if len(again := ((margins < 0) & self._may_ask()[some]).nonzero()[:, 0]):
                found = self.model.margin(points[again], self.files.batch[some[again]]).cpu()
                margins[again] = found.maximum(margins[again])
        return margins

    def offer(self, name: str, some: Tensor, levels: Tensor) -> None:
        files = self.files[some]
        points = files.candidates(changed := files.within_budget(levels))
        better = (found := self._margins(points, some)) <= self.margins[some]
        kept = some[better]
        self.best[kept], self.points[kept] = changed[better], points[better.to(points.device)]
        self.margins[kept] = found[better]
        self.files.batch[kept].credit(name)


def _starts(context: AttackContext, search: _Search) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each is made for the images that are left when its turn comes."""
    files, full = search.files, 255 * search.files.threat.per_value
    if not len(first := search.left()):
        return
    crafted = transfer.change(context, replace(files[first], batch=files.batch[first].afresh()))
    # A defense that inverts suspicious answers falls to a weak change, or to one the other way.
    for share in (1, -1, 1 / 2, 1 / 4, 1 / 8, -1 / 4):
        if len(left := search.left()):
            yield f"transfer x {share:g}", left, share * crafted[torch.isin(first, left)]
    for edit in _EDITS:
        if len(left := search.left()):
            (edited,) = degrade(files.pixels[left], [edit])
            yield "{}-{}".format(*edit), left, edited.short() - files.pixels[left]
    (_, height, width), shape = files.pixels.shape[1:], (-1, *files.pixels.shape[1:])
    for name, varying in (
        ("stripes", (3, 1, width)),
        ("rows", (3, height, 1)),
        ("tint", (3, 1, 1)),
    ):
        if len(left := search.left()):
            signs = files.batch[left].uniform(name, varying).sign().cpu()
            yield name, left, (full * signs).expand(shape)


def _craft(context: AttackContext, files: Files, budget: int) -> Tensor:
    search, full = _Search(context, files, budget), 255 * files.threat.per_value
    for start in islice(_starts(context, search), budget):
        search.offer(*start)
    squares, signs = square.draw(files.pixels.shape, budget, context.seed, rescaled=True)
    for query, (top, left, side) in enumerate(squares.tolist()):
        if not len(some := search.left()):
            break
        levels = search.best[some].short() - files.pixels[some]
        window = levels[..., top : top + side, left : left + side]
        flat = (round(full) * signs[query]).short().expand_as(window)
        # A square that is there already would waste the query, so it is turned over.
        repeats = per_image((window * flat >= 0).flatten(1).all(1))
        window[:] = torch.where(repeats, -flat, flat) if query % 2 else -window
        search.offer("square", some, levels)
    return search.points


def _run(context: AttackContext, batch: Batch, settings: square.Square) -> Tensor:
    return context.on_files(batch, lambda files: _craft(context, files, settings.queries))


QUERIES = Attack(
    name="queries",
    summary="a search that sees a few of the detector's answers",
    knows="public",
    needs="label",
    place=30,
    settings=square.Square,
    run=_run,
    bound=unbounded,  # as for `transfer`
    max_queries=lambda settings: settings.queries,
    stops_early=True,
    set_up=transfer.set_up,
)
