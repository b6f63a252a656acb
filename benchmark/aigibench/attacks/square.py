"""The black-box Square attack (Andriushchenko et al. 2020).

Given the same draws, it returns pyautoattack's points to the bit. It changes each square in place,
where the library copies all images a dozen times per query.
"""

from collections.abc import Callable

import torch
from pyautoattack.square import SquareAttack
from pydantic import PositiveInt
from torch import Tensor

from aigibench import randomness
from aigibench.attacks import square_l2
from aigibench.attacks.base import Attack, AttackContext, Settings
from aigibench.attacks.best import BestSoFar
from aigibench.attacks.ensemble import in_turn
from aigibench.threat_model import L2, ThreatModel, per_image
from aigibench.wrappers.batch import Batch, Model

# How many 32 px images take hardly longer in one call than one does: on a GPU, and on a CPU.
_ROOM = 1024, 48
_MOST_AHEAD = 8  # queries. Later ones are mostly wasted, since an earlier one is accepted

Losses = Callable[[Tensor, Batch], Tensor]


class Square(Settings):
    queries: PositiveInt


def draw(
    shape: torch.Size, queries: int, seed: int, small: bool = False, rescaled: bool = False
) -> tuple[Tensor, Tensor]:
    """Each query's top, left and side, and its sign for each colour. All images get the same.

    If `rescaled`, the squares shrink within these queries as they otherwise do in 10,000.
    """
    colours, height, width = shape[1:]
    share_of = SquareAttack(None, n_queries=queries, eps=1, resc_schedule=rescaled).p_selection
    draws = torch.rand(queries, 2 + colours, generator=randomness.generator(seed, "squares"))
    shares = [1 / 16 if small else share_of(query) for query in range(queries)]
    areas = torch.tensor(shares, dtype=torch.float64)[:, None] * height * width
    sides = areas.sqrt().round().clamp(1, min(height, width)).long()
    corners = ((torch.tensor([height, width]) - sides) * draws[:, :2]).long()
    return torch.cat([corners, sides], 1), (2 * draws[:, 2:, None, None] - 1).sign()


def _look_ahead(
    best: BestSoFar, losses: Losses, threat: ThreatModel, squares: Tensor, moves: Tensor, tries: int
) -> None:
    """Each image tries its next queries in one call, and keeps the first that it accepts."""
    rows, columns = (torch.arange(size, device=moves.device) for size in best.points.shape[2:])
    squares, ahead = squares.to(moves.device), torch.arange(tries, device=moves.device)[:, None]
    done, copies = torch.zeros_like(best.margins, dtype=torch.long), None
    while len(best):
        if copies is None or len(copies) != tries * len(best):
            copies = best.batch.afresh()[torch.arange(len(best)).repeat(tries)]
        due = (done + ahead).clamp_max(len(squares) - 1)
        top, left, side = squares[due][..., None, None, None].unbind(2)
        inside = (top <= rows[:, None]) & (rows[:, None] < top + side)
        inside = inside & (left <= columns) & (columns < left + side)
        trials = threat.project(best.points + moves[due], best.batch.x).where(inside, best.points)
        found = losses(trials.flatten(0, 1), copies).view(tries, -1)
        accepted, first = ((found < best.margins) & (done + ahead < len(squares))).max(0)
        used = (first + 1).where(accepted, tries).minimum(len(squares) - done) * (best.margins > 0)
        chosen = first, torch.arange(len(best), device=moves.device)
        best.offer(trials[chosen], found[chosen].where(accepted, torch.inf))
        if not (counted := used.cpu()).any():
            break
        best.batch.count(counted)
        (done,) = best.narrow(done + used)


def square(
    model: Model,
    batch: Batch,
    threat: ThreatModel,
    queries: int,
    seed: int,
    *,
    surrogate: Model | None = None,
    start: Tensor | None = None,
    ahead: bool = False,
) -> Tensor:
    """The first misclassified point, or else the one with the lowest margin, the surrogate's if
    there is one. From a given `start`, only small squares are tried.

    With `ahead`, the last few images fill their calls with later queries, for the same points.
    """
    squares, signs = draw(batch.x.shape, queries, seed, small=start is not None)
    moves = 2 * threat.eps * signs.to(batch.x.device)
    is_l2 = isinstance(threat.norm, L2)
    if start is None and is_l2:
        start = square_l2.start(batch, threat)
    elif start is None:
        stripes = batch.uniform("stripes", (batch.x.shape[1], 1, batch.x.shape[3])).sign()
        start = (batch.x + threat.eps * stripes).clamp(0, 1)

    def losses(points: Tensor, of: Batch) -> Tensor:
        """Below 0 once the model is wrong, and else in the order of the margins that count."""
        margin = model.margin(points, of).float().double()
        return (
            surrogate.margin(points, of).atan().add(2).where(margin > 0, margin)
            if surrogate
            else margin
        )

    best = BestSoFar(model, batch)
    best.offer(start, losses(start, batch))
    best.narrow(now=True)
    if is_l2:
        square_l2.search(best, losses, threat, squares, signs.to(batch.x.device))
        return best.result()
    room = ahead * _ROOM[batch.x.is_cpu] * 32**2 // batch.x[0, 0].numel()
    for query, (top, left, side) in enumerate(squares.tolist()):
        if len(best) <= room // 4:
            tries = min(_MOST_AHEAD, room // max(1, len(best)))
            _look_ahead(best, losses, threat, squares[query:], moves[query:], tries)
            break
        # In place, since a square is far smaller than an image.
        window = ..., slice(top, top + side), slice(left, left + side)
        kept = best.points[window].clone()
        best.points[window] = threat.project(kept + moves[query], best.batch.x[window])
        found = losses(best.points, best.batch)
        better = (found < best.margins) & (best.margins > 0)
        best.points[window] = best.points[window].where(per_image(better), kept)
        best.margins = found.where(better, best.margins)
        best.narrow()
    return best.result()


def on_defense(name: str, context: AttackContext, surrogate: Model | None = None) -> Attack:
    """It gets fewer queries where each costs more: a random defense's draws, or a surrogate."""
    defense, queries = context.models.search_defense, context.settings(SEARCH).queries
    queries = max(
        1, queries // (context.draws if context.models.random else 1) // (4 if surrogate else 1)
    )
    return Attack(
        name=name,
        knows="defense",
        needs="score",
        run=lambda c, batch, settings: square(
            defense,
            batch,
            c.threat,
            queries,
            c.seed,
            surrogate=surrogate,
            ahead=not c.models.random,
        ),
        max_queries=lambda settings: queries * (1 + bool(surrogate)),
        stops_early=True,
    )


SEARCH = Attack(
    name="square bare",
    knows="detector",
    needs="score",
    settings=Square,
    table="square",
    run=lambda c, batch, s: square(
        c.models.detector,
        batch,
        c.threat,
        s.queries,
        c.seed,
        ahead=not c.models.checked_detector.random,
    ),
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
