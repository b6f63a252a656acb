"""The one way in which a detector or a defense is called."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from aigibench.adapter import classes, logits, outputs
from aigibench.adapter.gradients import Recovering
from aigibench.adapter.matmul import LinearAsConvolution
from aigibench.errors import UserError


@dataclass(frozen=True)
class Form:
    """How a module must be called, and what its output means. `survey.adapt` fills it in."""

    dtype: torch.dtype | None = None  # of its input; by default that of its weights
    batch: tuple[int, int] = (1, 2**31)  # the fewest and the most images that one call takes
    place: int | None = None  # of the scores among the tensors that it returns
    mask: classes.Mask | None = None
    kind: logits.Kind = "logits"
    threshold: float = 0  # the logit above which an image is fake
    recovery: int = 0  # the level of `Recovering` that gives its gradient
    channels_last: bool = False
    linear_as_convolution: bool = False


def unwrapped(module: Any) -> Any:
    """Without the wrappers that only say how or where it runs."""
    if isinstance(module, torch.export.ExportedProgram):
        return module.module()
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def set_mode(module: nn.Module, training: bool) -> None:
    """Exported programs refuse `train`, and frozen scripts have no mode."""
    try:
        nn.Module.train(module, training)
    except NotImplementedError:
        module.training = training
        for child in module.children():
            set_mode(child, training)


class Adapter(nn.Module):
    """Float RGB `(N,3,H,W)` in [0,1] -> `(N,)` logits, above 0 for fake."""

    def __init__(self, network: nn.Module, name: str) -> None:
        super().__init__()
        self.network, self.name, self.form = unwrapped(network), name, Form()
        self.version = ""  # what others know its code as, such as `npr@1`
        self.labels: Sequence[str] = classes.names_in(self.network)
        self.fake_class: str | None = None  # as the user chose it
        self.needs_labels = False  # whether its outputs may be in any order
        self.namespace: AbstractContextManager[None] = nullcontext()  # the modules of its own file

    def train(self, mode: bool = True) -> "Adapter":
        self.training = mode
        try:
            self.network.train(mode)
        except NotImplementedError:
            set_mode(self.network, mode)
        return self

    def offers(self, method: str) -> Callable[..., Any] | None:
        """The module's `calibrate`, `surrogate` or `objective`, if it has that."""
        if not callable(own := getattr(self.network, method, None)):
            return None

        def call(*arguments: object) -> Any:
            with self.namespace:
                return own(*arguments)

        return call

    def mask(self, width: int) -> classes.Mask:
        return classes.fake_mask(self.labels, width, self.fake_class, self.name, self.needs_labels)

    def prepared(self, x: Tensor) -> Tensor:
        """What the network is given: a copy, since some work in place."""
        weights = (p.dtype for p in self.network.parameters() if p.is_floating_point())
        layout = torch.channels_last if self.form.channels_last else torch.contiguous_format
        return x.to(self.form.dtype or next(weights, x.dtype), memory_format=layout, copy=True)

    def forward(self, x: Tensor) -> Tensor:
        form, (fewest, most) = self.form, self.form.batch
        if len(x) > most:
            return torch.cat([self.forward(part) for part in x.split(most)])
        if len(x) < fewest:
            return self.forward(torch.cat([x, x[:1].expand(fewest - len(x), -1, -1, -1)]))[: len(x)]
        given, listener = self.prepared(x), None
        with self.namespace, ExitStack() as modes:
            if form.recovery and given.requires_grad:
                modes.enter_context(Recovering(form.recovery))
            if form.linear_as_convolution:
                modes.enter_context(LinearAsConvolution())
            if form.mask and form.kind in ("probabilities", "signed"):
                listener = modes.enter_context(logits.listener(self.network, len(x), form.mask))
            output = self.network(given)
        scores = outputs.scores(output, len(x), form.place).to(x.device)
        if len(mask := form.mask or self.mask(scores.shape[1])) != scores.shape[1]:
            raise UserError(f"{self.name} returns more scores for some images than for others.")
        with torch._C.DisableTorchFunction():  # this is none of the module's own work
            sizes = listener.sizes() if listener else []
            found = logits.read(scores, form.kind, mask, sizes, self.name)
            return found - form.threshold if form.threshold else found
