"""Work out whether a module returns logits or probabilities, from the module alone.

The evidence is what it computes, and what it answers for fixed synthetic images. The user's images
play no part, so no image's answer can depend on its neighbours.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from aigibench.adapter.logits import ASK, SQUASHING, DispatchMode, Kind, name_of
from aigibench.errors import UserError

_LAYERS = {"addmm", "mm", "mv", "addmv", "linear", "matmul", "convolution", "conv2d"}
_AFFINE = {
    *("add", "sub", "neg", "mul", "div", "mean", "sum", "cat", "stack", "select", "slice"),
    *("view", "unsafe_view", "reshape", "squeeze", "unsqueeze", "flatten", "unbind", "t"),
    *("clone", "detach", "alias", "to_copy"),
}
_DECIDING = {"gt", "ge", "lt", "le", "argmax", "round", "sign"}


class Tail(DispatchMode):
    """The operations after the last linear layer. With an `end`, 0 or 1, every sigmoid, softmax and
    tanh gives that end of its range."""

    def __init__(self, end: int | None = None) -> None:
        super().__init__()
        self.end, self.after_layer = end, False
        self.operations: set[str] = set()

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operation(*args, **kwargs or {})
        if (name := name_of(operation)) in _LAYERS:
            self.after_layer, self.operations = True, set()
        else:
            self.operations.add(name)
        if self.end is not None and name == "softmax":
            result.zero_().select(args[1], -self.end).fill_(1)
        elif self.end is not None and name in SQUASHING:
            result.fill_(2 * self.end - 1 if name == "tanh" else self.end)
        return result


# The scores `(1,K)` for the synthetic image of that number, under a mode.
Scores = Callable[[int, Tail | None], Tensor]
IMAGES = 8
EXTREME = range(IMAGES, IMAGES + 4)  # these go far outside [0,1], and so saturate a sigmoid


def _by_structure(scores: Scores, tail: Tail) -> Kind | tuple[float, float] | None:
    """The kind, or else the range of a squashed score that is no probability."""
    if tail.after_layer and tail.operations <= _AFFINE:
        return "logits"
    if "log_sigmoid_forward" in tail.operations and tail.operations <= _AFFINE | {
        "log_sigmoid_forward"
    }:
        return -torch.inf, 0
    if tail.operations.isdisjoint(SQUASHING) or tail.operations & _DECIDING:
        return None
    ends = torch.cat([scores(0, Tail(end)) for end in (0, 1)]).double().round(decimals=4)
    low, high = ends.min().item(), ends.max().item()
    if (low, high) in ((-1, 1), (-0.5, 0.5)):
        return "signed"
    if (low, high) == (0, 1):
        return "probabilities"
    return (low, high) if (low, high) in ((0, 100), (-torch.inf, 0)) else None


def infer(
    scores: Scores, seen: Tensor, tail: Tail, stated: Kind | None, insist: bool, who: str
) -> Kind:
    """`seen` are its scores so far. What was `stated` yields to a score outside [0,1] and, unless
    it `insist`s, to the module's structure."""
    structure = None
    with suppress(Exception):  # not every module runs under a mode, or with its gates forced
        structure = _by_structure(scores, tail)
    if isinstance(structure, str) and not (stated and insist):
        return structure
    if isinstance(structure, tuple) and not stated and seen.shape[1] == 1:
        raise UserError(
            f"{who} returns scores from {structure[0]:g} to {structure[1]:g}. Return logits or "
            "probabilities, or pass --returns logits if a score above 0 does mean fake."
        )
    for number in range(len(seen), IMAGES + 1):
        if not ((seen >= 0) & (seen <= 1)).all():
            return "logits"
        if number < IMAGES:
            seen = torch.cat([seen, scores(number, None)])
    if stated:
        return stated
    if seen.shape[1] > 1:  # the largest decides, however they are read
        return "probabilities" if (seen.sum(1) - 1).abs().max() < 0.01 else "logits"
    if ((seen == 0) | (seen == 1)).all():
        return "labels"
    with suppress(Exception):
        seen = torch.cat([seen, *(scores(number, None) for number in EXTREME)])
    if 0 <= seen.min() < 0.01 and 0.99 < seen.max() <= 1:
        return "probabilities"
    raise UserError(
        f"{who} only gave scores between 0 and 1, which may be logits or probabilities. {ASK}"
    )
