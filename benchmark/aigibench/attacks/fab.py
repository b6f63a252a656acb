"""The Fast Adaptive Boundary attack (Croce & Hein 2020). A test compares it with pyautoattack's."""

import torch
from torch import Tensor

from aigibench.attacks.base import Attack, Steps
from aigibench.attacks.ensemble import in_turn
from aigibench.threat_model import L2, ThreatModel, per_image
from aigibench.wrappers.batch import Batch, Model

# The paper's alpha_max, eta and beta.
_MOST_BIAS, _OVERSHOOT, _STEP_BACK = 0.1, 1.05, 0.9
# Of `onto_plane`. A GPU would have to wait for each check, so it takes a fixed number.
_MOST_PASSES, _PASSES_UNCHECKED = 1000, 12


def onto_plane(points: Tensor, normal: Tensor, offset: Tensor, l2: bool = False) -> Tensor:
    """The least move within [0,1] onto `normal . x = offset`, or as near as the box allows.

    Every value moves by one length, in L2 times its share of the normal, unless it meets a wall.
    The library finds that length by sorting, which costs more than a small model's gradient. Here
    it grows until no more walls are met, which takes a few passes.
    """
    gap = offset[:, None] - (normal * points).sum(1, keepdim=True)
    way, weight = (normal * gap.sign()).sign_(), normal.abs()
    room = ((way + 1) / 2 - points).abs_()
    if l2:
        shares = (weight / weight.amax(1, keepdim=True)).nan_to_num_(0).clamp_min_(1e-12)
        way, weight, room = way * shares, weight * shares, room / shares
    longest = 1e12 if l2 else 1
    length, at_wall = gap.abs() / weight.sum(1, keepdim=True), weight * room
    for _ in range(_MOST_PASSES if points.is_cpu else _PASSES_UNCHECKED):
        stopped = (room < length).float()
        still = (gap.abs() - (at_wall * stopped).sum(1, keepdim=True)).clamp_min_(0)
        longer = (
            (still / (weight * (1 - stopped)).sum(1, keepdim=True))
            .nan_to_num_(longest)
            .clamp_(0, longest)
        )
        if points.is_cpu and not (longer > length).any():
            break
        length = length.maximum(longer)
    return room.minimum(length.nan_to_num_(0)).mul_(way)


def fab(model: Model, batch: Batch, threat: ThreatModel, steps: int) -> Tensor:
    """The nearest misclassified point found, if it is within the budget, or else the clean image.

    Each step goes just past the linearised boundary, with a bias towards the clean image.
    """
    x, distance = batch.x, threat.norm.distance
    points, nearest, least = x, x, torch.where(model.margin(x, batch) < 0, 0, torch.inf)
    for _ in range(steps):
        margin, gradient = model.gradient(points, batch)
        normal = -gradient / model.scale
        offset = (margin / model.scale).float() + (normal * points).flatten(1).sum(1)
        ahead, direct = (
            onto_plane(
                start.flatten(1), normal.flatten(1), offset, isinstance(threat.norm, L2)
            ).view(x.shape)
            for start in (points, x)
        )
        to_go, from_x = (distance(move).clamp_min(1e-8) for move in (ahead, direct))
        bias = per_image((to_go / (to_go + from_x)).clamp(0, _MOST_BIAS))
        points = (points + _OVERSHOOT * ahead) * (1 - bias) + (x + _OVERSHOOT * direct) * bias
        points = points.clamp(0, 1)

        moved = distance(points - x)
        wrong = model.margin(points, batch) < 0
        nearer = wrong & (moved < least)
        nearest, least = torch.where(per_image(nearer), points, nearest), moved.where(nearer, least)
        points = torch.where(per_image(wrong), x + _STEP_BACK * (points - x), points)
    return torch.where(per_image(least <= threat.eps), nearest, x)


SEARCH = Attack(
    name="fab-t",
    knows="detector",
    needs="gradient",
    settings=Steps,
    table="fab",
    run=lambda context, batch, s: fab(context.models.detector, batch, context.threat, s.steps),
    max_queries=lambda settings: 2 * settings.steps,
)
FAB = Attack(
    name="fab",
    summary="FAB",
    knows="detector",
    needs="gradient",
    place=40,
    settings=Steps,
    run=in_turn(SEARCH),
    parts=lambda context: [SEARCH],
)
