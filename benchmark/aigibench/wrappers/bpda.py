"""Backward pass differentiable approximation (BPDA; Athalye et al. 2018), with no help from a
defense's author.

It listens to the classifiers inside the defense. What they are given and what they answer shows an
attack which way to go, whatever happens to the image before them or to their logits afterwards.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module
from torch.overrides import TorchFunctionMode

from aigibench.adapter import classes, outputs
from aigibench.adapter.module import Adapter
from aigibench.wrappers.backward_approximations import Approximation, Traced, aligned
from aigibench.wrappers.checked import CheckedModule

Call = tuple[nn.Module, Tensor, Tensor]  # a classifier, its input and its logits


_MOST_CHANNELS = 12


class Reading(NamedTuple):
    sign: int  # -1 if the classifier says the opposite of the adapter that is around it
    scale: float  # of its logits, so that each member of an ensemble counts alike


def _logits(inputs: tuple[Any, ...], output: Any) -> Tensor | None:
    """If this call took images, or a few stacked views of them, and gave a logit for each."""
    x = inputs[0] if inputs else None
    if not (isinstance(x, Tensor) and x.ndim == 4 and x.shape[1] <= _MOST_CHANNELS):
        return None
    narrow = [t for t in outputs.candidates(output, len(x)).values() if t.shape[1] <= 2]
    return (
        classes.log_odds(narrow[0].float(), (False, True)[-narrow[0].shape[1] :])
        if narrow
        else None
    )


def inner_classifiers(defense: CheckedModule) -> dict[nn.Module, Reading]:
    """The innermost modules that map images to logits, wherever the defense keeps them."""
    found: list[tuple[nn.Module, Tensor]] = []
    entered: list[int] = []
    signs: dict[nn.Module, int] = {}
    side = min(defense.probe.shape[2:])

    def leave(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        first, logits = entered.pop(), _logits(inputs, output)
        if logits is None or not (inputs[0].shape[1] == 3 or min(inputs[0].shape[2:]) >= side):
            return
        if isinstance(module, Adapter):  # it reads its own network best
            found[first:] = [call for call in found[first:] if call[0] is not module.network]
            reverses = module.form.mask and module.form.mask[0] != (len(module.form.mask) == 1)
            for inner, theirs in found[first:] if reverses else ():
                signs[inner] = -1 if (theirs[0] > 0) != (logits[0] > 0) else 1
        if len(found) == first:
            found.append((module, logits))

    with (
        every_module.register_module_forward_pre_hook(lambda *_: entered.append(len(found))),
        every_module.register_module_forward_hook(leave),
        torch.no_grad(),
    ):
        defense.module(defense.probe[:4])
    sizes = {
        module: max(logits.abs().mean().item(), 1e-30)
        for module, logits in found
        if module is not defense.module
    }
    return {
        module: Reading(signs.get(module, 1), size / max(sizes.values()))
        for module, size in sizes.items()
    }


class _Unsquashed(TorchFunctionMode):
    """Skips the sigmoid, softmax or tanh of tensors that hold one or two values per image."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in ("sigmoid", "special_expit", "softmax", "tanh") and args:
            values = args[0]
            if values.ndim == 1 or (values.ndim == 2 and values.shape[1] <= 2):
                return values - values.flip(-1) if name == "softmax" else values
        return function(*args, **kwargs or {})


@dataclass(frozen=True)
class BPDA:
    """The mean logit of the calls that a defense makes to `classifiers`, or that of the last call.

    For the gradient, `approximation` replaces all that precedes a call. Without one, the gradient
    follows the defense's own graph up to the call.
    """

    defense: nn.Module
    classifiers: dict[nn.Module, Reading]
    approximation: Approximation | None
    last: bool = False

    @contextmanager
    def _listening(self) -> Iterator[list[Call]]:
        calls: list[Call] = []
        given: list[Any] = []

        def hear(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            seen = given.pop()
            if seen is not None and (logits := _logits(inputs, output)) is not None:
                calls.append((module, seen, logits))

        def keep(module: nn.Module, inputs: tuple[Any, ...]) -> None:
            """A copy, since the classifier may work in place."""
            wanted = module in self.classifiers and inputs and isinstance(inputs[0], Tensor)
            given.append(inputs[0].clone() if wanted else None)

        # On every module, because TorchScript takes no hooks of its own.
        with (
            every_module.register_module_forward_pre_hook(keep),
            every_module.register_module_forward_hook(hear),
        ):
            yield calls

    def calls(self, x: Tensor) -> list[Call]:
        x = x.detach() if self.approximation else x
        with self._listening() as calls, torch.set_grad_enabled(x.requires_grad):
            self.defense(x)
        return calls

    def inputs(self, x: Tensor) -> Tensor:
        """What the last classifier is given for each image."""
        return torch.cat([self.calls(image)[-1][1][:1] for image in x.split(1)])

    def __call__(self, x: Tensor) -> Tensor:
        calls = self.calls(x)
        if len(x) > 1 and any(len(seen) != len(x) for _, seen, _ in calls):
            return torch.cat([self(image) for image in x.split(1)])  # to know whose call it is
        total = x.new_zeros(len(x))
        for classifier, seen, logits in (calls := calls[-1:] if self.last else calls):
            if x.requires_grad and self.approximation:
                like = self.approximation(
                    x if isinstance(self.approximation, Traced) else aligned(x, seen), seen
                )
                through = (seen.detach() + (like - like.detach())).to(seen.dtype)
                with nullcontext() if isinstance(classifier, Adapter) else _Unsquashed():
                    output = classifier(through)
                logits = _logits((through,), output)  # type: ignore[assignment]
            sign, scale = self.classifiers[classifier]
            total = total + sign * logits.view(len(x), -1).mean(1) / scale / len(calls)
        return total
