"""The `adaptive` column: attacks on the whole defense, spent where a verdict can still change.

Every decision reads one image's own evidence, so prefixes and shards agree with the whole run.
"""

from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor

from aigibench.attacks.adaptive import evidence, stages
from aigibench.attacks.base import Attack, AttackContext
from aigibench.wrappers.batch import Batch

# A random defense that is right in no more of its draws than this has nothing left to lose.
_SPENT = 0.05


class _Tally:
    """The worst candidate so far for each image, by the judge. The clean image counts too."""

    def __init__(self, context: AttackContext, batch: Batch) -> None:
        self.context, self.batch, self.points = context, batch, batch.x.clone()
        self.picks, self.margins = context.judged(batch, batch.x)
        self.clean = self.margins.clone()
        self._row = torch.zeros_like(batch.counts).index_copy(
            0, batch.indices, torch.arange(len(batch))
        )
        batch.credit("clean")

    def of(self, some: Batch) -> Tensor:
        return self.points[self._row[some.indices]]

    def run(self, search: Attack, among: Tensor | bool = True) -> Tensor:
        """On those of these images that are unbroken. Returns its margins, or else the best."""
        reached = self.margins.clone()
        if len(left := ((self.picks > 0) & among).nonzero()[:, 0]):
            points = self.context.run(search, self.batch[left])
            picks, reached[left] = self.context.judged(self.batch[left], points)
            tied = (picks == self.picks[left]) & (reached[left] < self.margins[left])
            better = left[chosen := (picks < self.picks[left]) | tied]
            self.points[better], self.picks[better] = points[chosen], picks[chosen]
            self.margins[better] = reached[better]
            self.batch[better].credit(search.name)
        return reached

    def run_all(self, searches: Iterator[Attack], among: Tensor, above: float = 0) -> None:
        """The searches are made one by one, and only while images are left for them."""
        while (left := among & (self.picks > above)).any() and (search := next(searches, None)):
            self.run(search, left)


def _unsettled(tally: _Tally, settings: stages.Budgets) -> Tensor:
    """Attack a transparent defense through its own gradient. Returns the images for which that
    gradient cannot be trusted."""
    context, batch, threat = tally.context, tally.batch, tally.context.threat
    (exact, quick), everyone = context.models.own, torch.ones(len(batch), dtype=torch.bool)
    short, long = (context.settings(table).steps for table in ("paths", "apgd"))

    def opposite(some: Batch) -> Tensor:
        return threat.project(2 * some.x - tally.of(some), some.x)

    def descend(
        name: str, steps: int, among: Tensor, start: stages.Start | None, widest: float = 2
    ) -> Tensor:
        model = quick if steps <= short else exact
        search = stages.descend(
            context, name, model, steps, model=model, start=start, widest=widest
        )
        return tally.run(search, among)

    first = [
        descend("descent", short, everyone, None),
        descend("random corner", short, everyone, stages.corner(threat, "corner")),
        descend("opposite corner", short, everyone, opposite),
        descend("refinement", short, everyone, tally.of, widest=0.5),
    ]
    descend("ascent", max(1, short // 4), everyone, None, widest=-1)
    before = tally.margins.clone()
    after = tally.run(stages.probe(context, exact, tally.of))
    doubtful = evidence.search_without_gradient_gains(tally.clean, before, after)
    if len(left := tally.picks.nonzero()[:, 0]):
        doubtful[left] |= evidence.gradient_misleads(exact, batch[left], threat)

    near = evidence.is_near(tally.clean, found := torch.stack(first))
    for restart, steps in enumerate([settings.medium, *[long] * settings.restarts], 1):
        name, before = f"restart {restart}", tally.margins.clone()
        latest = descend(
            name, steps, near, opposite if restart == 3 else stages.corner(threat, name)
        )
        near &= evidence.is_near(tally.clean, found := torch.stack([before, latest]))
    return doubtful | (near & evidence.is_near(tally.margins, found))  # or they still disagree


def _run(context: AttackContext, batch: Batch, settings: stages.Budgets) -> Tensor:
    tally, models = _Tally(context, batch), context.models
    unsettled = torch.ones(len(batch), dtype=torch.bool)
    if models.undefended and not models.random:
        tally.run(stages.sprint(context))
    if tally.picks.any() and models.transparent:
        unsettled = _unsettled(tally, settings)
    tally.run_all(stages.short(context), unsettled)
    tally.run_all(stages.full(context), unsettled, above=_SPENT if models.random else 0)
    return tally.points


def _parts(context: AttackContext) -> Iterator[Attack]:
    """For estimates: what an image gets if it stays near the boundary, or if nothing is trusted."""
    b, models = context.settings("adaptive"), context.models
    short, long = (context.settings(table).steps for table in ("paths", "apgd"))
    if models.undefended and not models.random:
        yield stages.sprint(context)
    if models.transparent:
        steps = 6 * short + b.medium + b.restarts * long
        yield stages.descend(context, "descents", models.own[0], steps, model=models.own[0])
    else:
        yield from chain(stages.short(context), stages.full(context))


ADAPTIVE = Attack(
    name="adaptive",
    summary="a suite that knows the defense",
    knows="defense",
    needs="gradient",
    place=1000,
    settings=stages.Budgets,
    other_tables={"paths": stages.Paths},
    run=_run,
    parts=_parts,
)
