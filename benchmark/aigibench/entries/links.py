"""Recover logits from a module that ends in a sigmoid, softmax or tanh.

Read as logits, probabilities would all say fake. They also reach exactly 0 or 1 in float32, where
no attack can tell which way to go.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from aigibench import randomness
from aigibench.errors import UserError

Forward = Callable[[Tensor], Any]


def one_logit(output: object, images: int) -> Tensor:
    """`(N,)` from an output shaped `(N,)`, `(N,1)` or `(N,2)`, whose columns are real and fake."""
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor):
        raise UserError(f"The model must return a tensor, not {type(output).__name__}.")
    if output.dtype != torch.float64:
        output = output.float()
    if output.shape == (images, 2):
        return output[:, 1] - output[:, 0]
    if output.shape in ((images,), (images, 1)) or (output.ndim, images) == (0, 1):
        return output.reshape(images)
    raise UserError(
        f"For {images} images the model returned the shape {tuple(output.shape)}; "
        "it must be (N,), (N,1) or (N,2)."
    )


class Unsquashed(TorchFunctionMode):
    """Skips the squashing of tensors that hold one or two values per image."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in ("sigmoid", "special_expit", "softmax", "tanh") and args:
            values = args[0]
            if values.ndim == 1 or (values.ndim == 2 and values.shape[1] <= 2):
                return values - values.flip(-1) if name == "softmax" else values
        return function(*args, **kwargs or {})


def plain(forward: Forward, x: Tensor) -> Tensor:
    return one_logit(forward(x), len(x))


def unsquashed(forward: Forward, x: Tensor) -> Tensor:
    with Unsquashed():
        output = forward(x)
    return one_logit(output, len(x))


def from_probability(forward: Forward, x: Tensor) -> Tensor:
    p = plain(forward, x).double()
    if ((p < 0) | (p > 1)).any():
        raise UserError("The outputs looked like probabilities, but left [0,1]. Return logits.")
    return torch.logit(p, eps=1e-15)


Link = Callable[[Forward, Tensor], Tensor]


def infer(forward: Forward, probe: Tensor) -> Link:
    """The link that gives logits, for a module whose first outputs were all within [-1,1]."""

    def outputs(link: Link, x: Tensor) -> Tensor:
        randomness.reseed(0)
        with torch.no_grad():
            return link(forward, x.clone()).double()

    x = torch.cat([probe, 1 - probe[:1], probe[:1].round()])
    seen = outputs(plain, x)
    if not (seen.abs() <= 1).all():
        return plain
    try:
        raw = outputs(unsquashed, x)
    except Exception:  # a squashing further in was needed
        raw = seen
    # Of one probability, of tanh, and of the difference between two probabilities.
    squashings = raw.sigmoid(), raw.tanh(), (raw / 2).tanh(), (raw / 4).tanh()
    if not torch.equal(raw, seen) and any(torch.allclose(s, seen, atol=1e-5) for s in squashings):
        return unsquashed
    hard = ((seen == 0) | (seen == 1)).all()
    return from_probability if 0 <= seen.min() < 0.5 < seen.max() and not hard else plain
