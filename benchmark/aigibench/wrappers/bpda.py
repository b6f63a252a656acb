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
from aigibench.engine.stand_ins import StandIn, aligned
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

    For the gradient, `stand_in` replaces all that precedes a call (BPDA; Athalye et al. 2018).
    Without one, the gradient follows the subject's own graph up to the call.
    """

    def __init__(
        self,
        subject: Subject,
        networks: list[nn.Module],
        stand_in: StandIn | None,
        last: bool = False,
    ) -> None:
        self.subject, self.networks, self.stand_in, self.last = subject, networks, stand_in, last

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
        x = x.detach() if self.stand_in else x
        with self._listening() as calls, torch.set_grad_enabled(x.requires_grad):
            self.subject(x)
        return calls

    def __call__(self, x: Tensor) -> Tensor:
        calls = self.calls(x)
        if len(x) > 1 and any(len(seen) != len(x) for _, seen, _ in calls):
            return torch.cat([self(image) for image in x.split(1)])  # to know whose call it is
        total = x.new_zeros(len(x))
        for network, seen, logits in (calls := calls[-1:] if self.last else calls):
            if x.requires_grad and self.stand_in:
                like = self.stand_in(aligned(x, seen), seen)
                logits = links.unsquashed(network, seen.detach() + (like - like.detach()))
            total = total + logits.view(len(x), -1).mean(1) / len(calls)
        return total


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
