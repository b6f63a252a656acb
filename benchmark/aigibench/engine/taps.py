"""Gradients for a module that hides its own, with no help from its author.

A tap listens to the networks inside the module. What they are given and what they answer shows an
attack which way to go, whatever happens to the image before them or to their logits afterwards.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module
from torch.overrides import TorchFunctionMode

from aigibench.engine.contract import Subject
from aigibench.entries import links

Call = tuple[nn.Module, Tensor, Tensor]  # a network, its input and its logits


def _logits(inputs: tuple[Any, ...], output: Any) -> Tensor | None:
    """If this call took RGB images and gave a logit for each."""
    if not (
        inputs and isinstance(inputs[0], Tensor) and inputs[0].ndim == 4 and inputs[0].shape[1] == 3
    ):
        return None
    try:
        return links.one_logit(output, len(inputs[0]))
    except ValueError:
        return None


def cores(subject: Subject) -> list[nn.Module]:
    """The innermost modules that map images to logits, wherever the subject keeps them."""
    found: list[nn.Module] = []
    before: list[int] = []

    def leave(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if before.pop() == len(found) and _logits(inputs, output) is not None:
            found.append(module)

    with (
        every_module.register_module_forward_pre_hook(lambda *_: before.append(len(found))),
        every_module.register_module_forward_hook(leave),
        torch.no_grad(),
    ):
        subject(subject.pair[:1])
    outermost = subject.module, getattr(subject.module, "network", None)
    return [module for module in dict.fromkeys(found) if module not in outermost]


class Tap:
    """The mean logit of the calls that a subject makes to `networks`, or that of the last call.

    With `exact`, gradients follow the subject's own graph up to those calls. Otherwise all that
    precedes a call counts as the identity (BPDA; Athalye et al. 2018) or, with `local`, as a
    filter that takes each value from its neighbours.
    """

    def __init__(
        self,
        subject: Subject,
        networks: list[nn.Module],
        *,
        exact: bool = False,
        local: bool = False,
        last: bool = False,
    ) -> None:
        self.subject, self.networks = subject, networks
        self.exact, self.local, self.last = exact, local, last

    @contextmanager
    def _listening(self) -> Iterator[list[Call]]:
        calls: list[Call] = []

        def hear(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            if (logits := _logits(inputs, output)) is not None:
                calls.append((module, inputs[0], logits))

        with ExitStack() as hooks:
            for network in self.networks:
                hooks.enter_context(network.register_forward_hook(hear))
            yield calls

    def calls(self, x: Tensor) -> list[Call]:
        with self._listening() as calls, torch.set_grad_enabled(self.exact and x.requires_grad):
            self.subject(x if self.exact else x.detach())
        return calls

    def __call__(self, x: Tensor) -> Tensor:
        calls = self.calls(x)
        if len(x) > 1 and any(len(seen) != len(x) for _, seen, _ in calls):
            return torch.cat([self(image) for image in x.split(1)])  # to know whose call it is
        total = x.new_zeros(len(x))
        for network, seen, logits in (calls := calls[-1:] if self.last else calls):
            if x.requires_grad and not self.exact:
                like = _aligned(nn.functional.interpolate(x, seen.shape[2:], mode="bilinear"), seen)
                like = _filtered(like, seen) if self.local else like
                logits = links.unsquashed(network, seen.detach() + (like - like.detach()))
            total = total + logits.view(len(x), -1).mean(1) / len(calls)
        return total


def _aligned(x: Tensor, seen: Tensor) -> Tensor:
    """Each image in the mirroring, quarter turn and colour order that most resembles `seen`."""
    turned = [x, x.mT] if x.shape[2] == x.shape[3] else [x]
    flips: tuple[list[int], ...] = ([], [3], [2], [2, 3], [1], [1, 3], [1, 2], [1, 2, 3])
    views = [(image, axes) for image in turned for axes in flips]
    with torch.no_grad():
        centred = seen[: len(x)] - seen[: len(x)].mean((2, 3), keepdim=True)
        likeness = torch.stack(
            [(image.flip(axes) * centred).sum((1, 2, 3)) for image, axes in views]
        )
        likeness[0] *= 1.001  # a symmetric image stays as it is
        choice = likeness.abs().argmax(0)
    aligned = torch.zeros_like(x)
    for i in choice.unique().tolist():
        sign = ((choice == i) * torch.where(likeness[i] < 0, -1, 1)).view(-1, 1, 1, 1)
        aligned = aligned + sign * views[i][0].flip(views[i][1])
    return aligned


def _filtered(x: Tensor, seen: Tensor) -> Tensor:
    """Each value of `seen` as a mix of the 3x3 values of `x` that are closest to it.

    This is exact for a median or other rank filter, and near enough for a blur.
    """
    padded = nn.functional.pad(x, (1, 1, 1, 1), mode="replicate")
    height, width = x.shape[2:]
    near = torch.stack(
        [padded[..., i : i + height, j : j + width] for i in range(3) for j in range(3)]
    )
    return ((-510 * (near - seen[: len(x)]).abs()).softmax(0).detach() * near).sum(0)


class StraightThrough(TorchFunctionMode):
    """Gives rounding and `detach` the identity's gradient, for a module with nothing to tap."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        flat = ("round", "floor", "ceil", "trunc", "sign", "detach", "clamp", "clip")
        if getattr(function, "__name__", "") in flat and args and args[0].requires_grad:
            return result.detach() + (args[0] - args[0].detach())
        return result
