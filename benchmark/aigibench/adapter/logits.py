"""Turn a module's scores into logits, whether they are logits, probabilities or hard labels.

In float32 a probability is exactly 1 from a logit of 17, where no attack can tell which way to go.
So the sign comes from the module's real answer, and the size from what went into its sigmoid.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from aigibench.adapter.classes import Mask, log_odds
from aigibench.errors import UserError

# `signed` is a sigmoid or tanh that is centred on 0, and `labels` are 0 and 1.
Kind = Literal["logits", "probabilities", "signed", "labels"]
STATED = ("logits", "probabilities")
SQUASHING = ("sigmoid", "special_expit", "expit", "softmax", "tanh")
ASK = "Say which with --returns logits or --returns probabilities."

_SATURATED = 9  # beyond this logit, a float32 probability has lost most of its digits


def name_of(operation: Any) -> str:
    """The same for `torch.sigmoid`, `Tensor.sigmoid_` and `aten.sigmoid.default`."""
    return getattr(operation, "__name__", "").partition(".")[0].strip("_")


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and importing the compiler to say so takes seconds."""
        return False


class _Listener:
    """Keeps the inputs of the sigmoids and softmaxes that could be an image's answer."""

    def __init__(self, images: int, mask: Mask) -> None:
        super().__init__()
        self.images, self.mask = images, mask
        self._heard: list[tuple[Tensor, bool]] = []

    def hear(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        if (name := name_of(operation)) in SQUASHING and args and result is not args[0]:
            self._heard.append((args[0], name == "softmax"))
        return result

    def sizes(self) -> list[Tensor]:
        """How far each of them is from undecided, for each image."""
        found = []
        for values, is_softmax in self._heard:
            width = values.numel() // self.images
            if values.numel() % self.images or width not in (1 + is_softmax, len(self.mask)):
                continue
            mask = self.mask if width == len(self.mask) else (False, True)[-width:]
            found.append(log_odds(values.reshape(self.images, -1).double(), mask).abs())
        return found


class _FunctionListener(_Listener, TorchFunctionMode):
    __torch_function__ = _Listener.hear


class _DispatchListener(_Listener, DispatchMode):
    __torch_dispatch__ = _Listener.hear


def listener(network: nn.Module, images: int, mask: Mask) -> _FunctionListener | _DispatchListener:
    """Only the dispatcher sees into TorchScript, and it is the slower of the two."""
    scripted = any(isinstance(part, torch.jit.ScriptModule) for part in network.modules())
    return (_DispatchListener if scripted else _FunctionListener)(images, mask)


def _of_probabilities(scores: Tensor, mask: Mask, sizes: list[Tensor], who: str) -> Tensor:
    if ((scores < -1e-4) | (scores > 1 + 1e-4)).any():
        raise UserError(f"{who} was read as returning probabilities, but left [0,1]. {ASK}")
    p = scores.double()
    if len(mask) == 1:
        p, mask = torch.cat([1 - p, p], 1), (not mask[0], mask[0])
    logits = log_odds(p.clamp_min(1e-15).log(), mask)
    if not sizes:
        return logits
    inner, outer = torch.stack(sizes), logits.abs()
    fits = (outer > _SATURATED) & (inner > _SATURATED / 2)
    if len(sizes) == 1:
        fits |= (inner - outer).abs() < 0.01
    least = torch.where(fits, inner, torch.inf).amin(0)  # the least sure member of an ensemble
    return torch.where(fits.any(0) & (least > 0), logits.detach().sign() * least, logits)


def read(scores: Tensor, kind: Kind, mask: Mask, sizes: list[Tensor], who: str) -> Tensor:
    """`(N,)` logits, above 0 for fake. `sizes` come from a `listener`."""
    if kind == "labels" and ((scores > 0) & (scores < 1)).any():
        raise UserError(f"{who} seemed to return hard labels, but also gives fractions. {ASK}")
    if kind == "labels":
        logits = scores[:, 0] if mask[0] else 1 - scores[:, 0]
    elif kind == "probabilities":
        logits = _of_probabilities(scores, mask, sizes, who)
    else:
        logits = log_odds(scores, mask)
    if kind == "signed" and len(sizes) == 1:
        logits = logits.detach().sign() * sizes[0]
    return logits if kind == "logits" else logits.to(scores.dtype)
