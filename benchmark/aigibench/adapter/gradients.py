"""Run a module so that a gradient reaches its input, although its code prevents that."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from aigibench.adapter.logits import name_of

# Each level also does what those before it do.
LEVELS = ENABLED, ATTACHED, STRAIGHT_THROUGH = 1, 2, 3

_FLAT = ("round", "floor", "ceil", "trunc", "sign")
_LEAVING = ("numpy", "array", "tolist")


def _wants_gradient(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_wants_gradient, value))
    return isinstance(value, Tensor) and value.grad_fn is not None


def _pieces(whole: Tensor, parts: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The same views, made one by one. Autograd lets nobody write to those that `unbind` makes."""
    return tuple(whole.as_strided(p.shape, p.stride(), p.storage_offset()) for p in parts)


class Recovering(TorchFunctionMode):
    """`ENABLED` overrides `no_grad` and `inference_mode`, and allows work in place. `ATTACHED` also
    ignores `detach`, and `STRAIGHT_THROUGH` gives rounding the identity's gradient. Level 0 only
    watches whether any of that may be `needed`."""

    def __init__(self, level: int) -> None:
        super().__init__()
        self.level, self.needed, self._disabled = level, False, False
        self._copying = torch.autograd.graph.saved_tensors_hooks(self._kept, lambda kept: kept)

    @staticmethod
    def _kept(tensor: Tensor) -> Tensor:
        return tensor.detach() if tensor.is_leaf else tensor.detach().clone()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, name_of(function)
        if name == "set_grad_enabled" and self.level:  # so that TorchScript, too, keeps it on
            self._disabled = not args[0]
            return None
        if not _wants_gradient([*args, *kwargs.values()]):
            if not (self.level and (self._disabled or torch.is_inference_mode_enabled())):
                return function(*args, **kwargs)
            with torch.inference_mode(False), torch.no_grad():
                return function(*args, **kwargs)
        detaches = name == "detach" or function == Tensor.data.__get__  # type: ignore[attr-defined]
        self.needed |= detaches or name in _FLAT or self._disabled or not torch.is_grad_enabled()
        if not self.level:
            return function(*args, **kwargs)
        if name in _LEAVING:
            return function(args[0].detach(), *args[1:], **kwargs)
        with torch.inference_mode(False), torch.enable_grad(), self._copying:
            if detaches and self.level >= ATTACHED:
                return args[0].view_as(args[0])
            if name in _FLAT and self.level >= STRAIGHT_THROUGH:
                flat = getattr(torch, name)(args[0].detach(), *args[1:], **kwargs)
                flat = flat + (args[0] - args[0].detach())
                return args[0].copy_(flat) if function.__name__.endswith("_") else flat
            result = function(*args, **kwargs)
            return _pieces(args[0], result) if name in ("unbind", "split", "chunk") else result
