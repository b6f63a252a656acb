"""Replay a defense with a gradient through every operation that would block one.

The values stay the defense's own. A result that cannot carry a gradient, such as a comparison or an
integer, gets a *shadow*: a float tensor of the same values that does. Where the computation still
leaves torch, the tensors that left are kept, so that a head can be fitted to them.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from aigibench.adapter.gradients import STRAIGHT_THROUGH, Recovering
from aigibench.adapter.logits import SQUASHING, name_of

_COMPARISONS = {"gt": 1, "ge": 1, "greater": 1, "lt": -1, "le": -1, "less": -1}
_DECISIONS = {*_COMPARISONS, "sign", "argmax", "heaviside"}
_LOGIC = {"and", "or", "ior", "iand", "logical_and", "logical_or", "bitwise_and", "bitwise_or"}
_CASTS = {"to", "type", "byte", "char", "short", "int", "long"}
_EXITS = {
    "numpy",
    "array",
    "tolist",
    "item",
    "bool",
    "float",
    "argmin",
    "argmax",
    "argsort",
    "topk",
    "sort",
}
_FEW = 16  # values per image, which are then decisions and not pixels or features


def _tensors(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _tensors(value)
        elif isinstance(value, Tensor):
            yield value


def _carrying(value: Tensor, slope: Tensor) -> Tensor:
    """The first's values with the second's gradient."""
    return value.detach().float() + (slope - slope.detach()).float()


class Lifting(Recovering):
    """`scales` has the typical size of what each decision is made on. A call adds those it lacks,
    so that one vote with far larger logits does not drown the others."""

    def __init__(self, images: int, scales: list[Tensor], second_order: bool = False) -> None:
        super().__init__(STRAIGHT_THROUGH)
        self.images, self.second_order, self._scales = images, second_order, scales
        self.exits: list[Tensor] = []
        self.differentiates = False  # whether the defense takes a gradient itself
        self._shadows: dict[int, tuple[Tensor, Tensor]] = {}
        self._decisions = 0

    def _shadow(self, value: Any) -> Any:
        if isinstance(value, list | tuple) and any(id(t) in self._shadows for t in _tensors(value)):
            return type(value)(map(self._shadow, value))
        return self._shadows[id(value)][1] if id(value) in self._shadows else value

    def _scaled(self, gap: Tensor) -> Tensor:
        self.needed, self._decisions = True, self._decisions + 1
        if self._decisions > len(self._scales):
            self._scales.append(gap.detach().abs().mean().clamp_min(1e-30))
        return (gap / self._scales[self._decisions - 1]).asinh()

    def _slope(
        self, name: str, function: Any, args: Any, kwargs: Any, result: Tensor
    ) -> Tensor | None:
        """Something shaped like the result whose gradient it should have, if not its own."""
        soft = [self._shadow(arg) for arg in args]
        shadowed = any(a is not b for a, b in zip(soft, args, strict=True))
        few = result.numel() <= _FEW * self.images
        if name in _COMPARISONS:
            gap = _COMPARISONS[name] * (soft[0] - (soft[1] if args[1:] else kwargs["other"]))
            return self._scaled(gap) if few else gap
        if name in ("sign", "heaviside") and (few or self.differentiates):
            return self._scaled(soft[0])
        if name == "argmax" and args[0].shape == (*result.flatten().shape, 2):
            return self._scaled(soft[0][:, 1] - soft[0][:, 0]).view(result.shape)
        if name in SQUASHING and few:  # which may be saturated
            return (
                soft[0] - soft[0].flip(-1)
                if name == "softmax" and result.shape[-1] == 2
                else soft[0]
            )
        if name in ("clamp", "clip", "hardtanh") and few:
            return soft[0]
        if name in ("floordiv", "floor_divide") or kwargs.get("rounding_mode"):
            self.needed = True
            return soft[0] / soft[1]
        if name == "relu" and self.second_order:
            return self._curved(args[0], result)
        if name in _CASTS and not result.is_floating_point():
            self.needed = True
            return soft[0]
        if not shadowed:
            return None
        if name == "where" and isinstance(soft[0], Tensor) and soft[0] is not args[0]:
            if function is not torch.where or not few:
                return None
            gap = soft[1] - soft[2]
            return torch.where(args[0], soft[1], soft[2]) + soft[0] * (
                gap.detach() if isinstance(gap, Tensor) else gap
            )
        if name in _LOGIC:
            return soft[0] + soft[1]
        if name in ("invert", "logical_not"):
            return -soft[0]
        if name in ("rshift", "lshift"):
            return soft[0] * 2.0 ** (soft[1] if name == "lshift" else -soft[1])
        with suppress(RuntimeError, IndexError, TypeError):  # arithmetic, and changes of shape
            return soft[0] if name in _CASTS | {"bool"} else function(*soft, **kwargs)
        return None

    @staticmethod
    def _curved(x: Tensor, result: Tensor) -> Tensor:
        """ReLU with a softplus's second derivative, for a defense that steps along a gradient."""
        sharpness = 2 / x.detach().std().clamp_min(1e-30)
        smooth = nn.functional.softplus(sharpness * x) / sharpness
        return smooth + x * ((x > 0).float() - (sharpness * x).sigmoid()).detach()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = name_of(function), dict(kwargs or {})
        given = [self._shadow(tensor) for tensor in _tensors([*args, *kwargs.values()])]
        if not any(tensor.grad_fn for tensor in given):
            return super().__torch_function__(function, types, args, kwargs)
        if function is torch.autograd.grad:
            self.needed = self.differentiates = True
            kwargs |= {"create_graph": self.second_order, "retain_graph": True}
        if name == "relu" and self.second_order:
            function, kwargs = torch.relu, {}  # never in place
        result = super().__torch_function__(function, types, args, kwargs)
        with torch.inference_mode(False), torch.enable_grad():
            is_tensor = isinstance(result, Tensor) and result is not given[0]
            slope = self._slope(name, function, args, kwargs, result) if is_tensor else None
            if not (isinstance(slope, Tensor) and slope.grad_fn and slope.shape == result.shape):
                if name in _EXITS and not (isinstance(result, Tensor) and result.grad_fn):
                    self.needed = True
                    self.exits.append(given[0])
                return result
            if result.is_floating_point():
                return _carrying(result, slope).to(result.dtype)
            result = result.clone()  # out of inference mode, and with an id of its own
            self._shadows[id(result)] = result, _carrying(result, slope)
            return result


class Lifted:
    """A defense's logits with the lifted gradient, and the tensors that left torch."""

    def __init__(self, defense: nn.Module, probe: Tensor, second_order: bool = False) -> None:
        self.defense, self.second_order = defense, second_order
        self._scales: list[Tensor] = []
        with torch.enable_grad():
            self.first = self.run(probe.clone().requires_grad_())[1]

    def run(self, x: Tensor) -> tuple[Tensor, Lifting]:
        with Lifting(
            len(x), self._scales[:] if self._scales else self._scales, self.second_order
        ) as mode:
            return self.defense(x), mode

    def __call__(self, x: Tensor) -> Tensor:
        return self.run(x)[0] if x.requires_grad else self.defense(x)
