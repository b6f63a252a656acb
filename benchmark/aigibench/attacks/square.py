"""The black-box Square attack (Andriushchenko et al. 2020).

Given the same draws, it returns pyautoattack's points to the bit. It changes each square in place,
where the library copies all images a dozen times per query.
"""

import math

import torch
from pyautoattack.square import SquareAttack
from pydantic import PositiveInt
from torch import Tensor

from aigibench import randomness
from aigibench.attacks.base import Attack, AttackContext, Settings
from aigibench.attacks.ensemble import in_turn
from aigibench.threat_model import ThreatModel, per_image
from aigibench.wrappers.batch import Batch, Model


class Square(Settings):
    queries: PositiveInt


def square(
    model: Model,
    batch: Batch,
    threat: ThreatModel,
    queries: int,
    seed: int,
    surrogate: Model | None = None,
) -> Tensor:
    """The first misclassified point, or else the one with the lowest margin, the surrogate's if
    there is one."""
    eps, (_, colours, height, width) = threat.eps, batch.x.shape
    share_of = SquareAttack(None, n_queries=queries, eps=eps, resc_schedule=False).p_selection
    generator = randomness.generator(seed, "squares")  # all images get the same squares

    def evaluate() -> tuple[Tensor, Tensor]:
        margin = model.margin(points, batch).float()
        return margin, surrogate.margin(points, batch).float() if surrogate else margin

    stripes = batch.uniform("stripes", (colours, 1, width)).sign()
    found = points = (batch.x + eps * stripes).clamp(0, 1)
    left = torch.arange(len(batch), device=found.device)
    margin, lowest = evaluate()
    for query in range(queries):
        if not (right := margin > 0).all():
            found[left] = points.clone()
            batch, left, points, lowest = batch[right], left[right], points[right], lowest[right]
            if not len(left):
                break
        side = min(max(round(math.sqrt(share_of(query) * height * width)), 1), height, width)
        top, start = (int((n - side) * torch.rand(1, generator=generator)) for n in (height, width))
        signs = (2 * torch.rand(colours, 1, 1, generator=generator) - 1).sign().to(found.device)

        window = ..., slice(top, top + side), slice(start, start + side)
        old = points[window].clone()
        points[window] = threat.project(old + 2 * eps * signs, batch.x[window])
        margin, loss = evaluate()
        points[window] = torch.where(
            per_image((loss < lowest) | (margin <= 0)), points[window], old
        )
        lowest = lowest.minimum(loss)
    return found.index_copy(0, left, points)


def on_defense(name: str, context: AttackContext, surrogate: Model | None = None) -> Attack:
    """Each answer of a random defense takes many draws, so it gets as many fewer queries."""
    defense = context.models.defense
    queries = max(
        1, context.settings(SEARCH).queries // (context.draws if context.models.random else 1)
    )
    return Attack(
        name=name,
        knows="defense",
        needs="score",
        run=lambda c, batch, settings: square(defense, batch, c.threat, queries, c.seed, surrogate),
        max_queries=lambda settings: queries * (1 + bool(surrogate)),
        stops_early=True,
    )


SEARCH = Attack(
    name="square on the detector",
    knows="detector",
    needs="score",
    settings=Square,
    table="square",
    run=lambda c, batch, s: square(c.models.detector, batch, c.threat, s.queries, c.seed),
    max_queries=lambda settings: settings.queries,
    stops_early=True,
)
SQUARE = Attack(
    name="square",
    summary="Square",
    knows="detector",
    needs="score",
    place=50,
    settings=Square,
    run=in_turn(SEARCH),
    parts=lambda context: [SEARCH],
)
