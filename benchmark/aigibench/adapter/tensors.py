"""Give a module other tensors for a while, and then its own again."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

Change = Callable[[Tensor], Tensor | None]  # None leaves a tensor as it is


def held_by(module: nn.Module) -> dict[str, Tensor]:
    """Its own parameters, buffers and other tensors, without those of its children."""
    plain = {name: value for name, value in vars(module).items() if isinstance(value, Tensor)}
    own = (*module._parameters.items(), *module._buffers.items())
    return plain | {name: tensor for name, tensor in own if tensor is not None}


def replaced(modules: Iterable[nn.Module], change: Change) -> ExitStack:
    """Closing the result gives the old tensors back."""
    with ExitStack() as undo:
        made: dict[int, Tensor] = {}  # so that tied weights stay tied
        for module in modules:
            for name, old in held_by(module).items():
                if id(old) not in made and (new := change(old.detach())) is not None:
                    is_parameter = isinstance(old, nn.Parameter)
                    made[id(old)] = nn.Parameter(new, old.requires_grad) if is_parameter else new
                if id(old) in made:
                    undo.callback(setattr, module, name, old)
                    setattr(module, name, made[id(old)])
        return undo.pop_all()


def in_float32(tensor: Tensor) -> Tensor | None:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else None


def channels_last(tensor: Tensor) -> Tensor | None:
    """Or else a convolution would rearrange its weights at every call."""
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else None


def fit_for_autograd(tensor: Tensor) -> Tensor | None:
    """A tensor that was made in `inference_mode` can take no part in a gradient."""
    return tensor.clone() if tensor.is_inference() else None
