"""AdamW, and if the recipe says so, Muon (Jordan et al. 2024) for the weight matrices."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from aigibench import devices
from aigibench.training.recipe import Recipe


class WideProducts(TorchFunctionMode):
    """Multiplies matrices in float32, and rounds the product to their own type.

    Muon always works in bfloat16. Emulated, that takes nearly half of a small model's training.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.addmm, Tensor.matmul):
            return func(*(matrix.float() for matrix in args), **kwargs or {}).to(args[0].dtype)
        return func(*args, **kwargs or {})


class Optimizer:
    def __init__(self, parameters: list[nn.Parameter], recipe: Recipe) -> None:
        self.parameters = parameters
        # Muon takes matrices only, so it works out each kernel's step on a flat stand-in.
        self._steps = {
            p: p.new_zeros(len(p), p[0].numel())
            for p in parameters
            if recipe.optimizer == "muon" and p.ndim > 1 and min(len(p), p[0].numel()) > 2
        }
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.ndim > 1 and p not in self._steps]},
            {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0},
        ]
        self._decay = recipe.weight_decay
        self._parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, weight_decay=self._decay, fused=True)
        ]
        self._products = nullcontext if devices.has_bfloat16(parameters[0].device) else WideProducts
        if flat := list(self._steps.values()):
            self._parts.append(
                torch.optim.Muon(flat, weight_decay=0, adjust_lr_fn="match_rms_adamw")
            )

    def descend(self, loss: Tensor, lr: float) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        for parameter, step in self._steps.items():
            step.zero_().grad = None if parameter.grad is None else parameter.grad.flatten(1)
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = lr
            with self._products():
                part.step()
        for parameter, step in self._steps.items():
            parameter.detach().mul_(1 - lr * self._decay).add_(step.view(parameter.shape))

    def state(self) -> dict[str, Any]:
        adamw, *muon = (part.state_dict() for part in self._parts)
        return adamw | {"muon": muon}

    def restore(self, state: dict[str, Any]) -> None:
        for part, saved in zip(self._parts, [state, *state.get("muon", ())], strict=True):
            part.load_state_dict(saved)
