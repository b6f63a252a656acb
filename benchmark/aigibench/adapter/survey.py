"""Try a module on fixed synthetic images, to learn its `Form`."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from aigibench import randomness
from aigibench.adapter import classes, gradients, kinds, matmul, outputs, tensors
from aigibench.adapter.logits import STATED, Kind
from aigibench.adapter.module import Adapter, Form
from aigibench.errors import UserError, blaming

Shape = tuple[int, int]

# A traced or exported model may take just the number of images that it was shown.
_FIXED_BATCHES = 2, 3, 4, 5, 8, 10, 16, 32, 64, 128
_MOST_PIXELS = 2**24
# How often the resolution is halved, and the darkest and brightest value.
_NOISES = (
    *((1, 0, 1), (4, 0, 1), (0, 0, 1), (2, 0.3, 0.6)),
    *((16, 0, 0.2), (0, 0.45, 0.5), (3, 0, 1), (16, 0.8, 1)),
)


def synthetic(numbers: range, shape: Shape) -> Tensor:
    """Noise of several grains and contrasts, so that most detectors give both of their answers."""
    images = []
    for number in numbers:
        generator = randomness.generator("synthetic", number)
        halvings, low, high = _NOISES[number % len(_NOISES)]
        grain = [max(1, side >> halvings) for side in shape]
        noise = torch.rand(1, 3, *grain, generator=generator)
        noise = nn.functional.interpolate(noise, shape, mode="bilinear")
        images.append((255 * (low + (high - low) * noise)).round() / 255)
    return torch.cat(images)


def is_quantised(network: nn.Module) -> bool:
    graph = str(getattr(network, "inlined_graph", ""))
    return "quantized::" in graph or any("_packed_params" in key for key in network.state_dict())


class _Survey:
    def __init__(self, adapter: Adapter, shape: Shape, device: torch.device, who: str) -> None:
        self.adapter, self.shape, self.device, self.who = adapter, shape, device, who

    def change(self, **fields: Any) -> None:
        self.adapter.form = replace(self.adapter.form, **fields)

    def output(self, first: int, count: int, mode: Any = None) -> Any:
        extreme = first in kinds.EXTREME  # two images, and the negative of each
        start = 1 + first // 2 % 2 if extreme else first
        x = synthetic(range(start, start + count), self.shape)
        x = 0.5 + (-1) ** first * 50 * (x - 0.5) if extreme else x
        x = self.adapter.prepared(x.to(self.device))
        randomness.reseed(first)
        with self.adapter.namespace, mode or nullcontext():
            return self.adapter.network(x)

    def scores(self, first: int, mode: Any = None) -> Tensor:
        """For one image, which may need company."""
        form = self.adapter.form
        output = self.output(first, form.batch[0], mode)
        return outputs.scores(output, form.batch[0], form.place)[:1].cpu()

    def attempt(self, count: int, mode: Any = None) -> Tensor | Exception:
        try:
            output = self.output(0, count, mode)
            if self.adapter.form.place is None:
                self.change(place=outputs.place_of_scores(output, count))
            return outputs.scores(output, count, self.adapter.form.place).cpu()
        except Exception as error:
            return error

    def batches(self) -> tuple[Tensor, kinds.Tail]:
        """Find out how many images a call takes. Returns the first scores and their tail."""
        self.change(place=None, batch=Form.batch)
        two, one = self.attempt(2), self.attempt(1, tail := kinds.Tail())
        if isinstance(one, Exception):
            one, tail = self.attempt(1), kinds.Tail()
        if isinstance(one, Tensor):
            # Dynamic quantisation takes its range from the whole batch.
            alike = isinstance(two, Tensor) and two.shape[1] == one.shape[1]
            if isinstance(two, Tensor) and alike and not is_quantised(self.adapter.network):
                return two, tail
            self.change(batch=(1, 1))
            return one, tail
        pixels = self.shape[0] * self.shape[1]
        for count in (count for count in _FIXED_BATCHES if count * pixels <= _MOST_PIXELS):
            if isinstance(seen := self.attempt(count, tail := kinds.Tail()), Tensor):
                grows = isinstance(self.attempt(count + 1), Tensor)
                self.change(batch=(count, Form.batch[1] if grows else count))
                return seen, tail
        raise two if isinstance(two, Exception) else one

    def precision(self, undo: ExitStack) -> tuple[Tensor, kinds.Tail]:
        """In float32 if the module allows it. Some cast their input to float16 themselves."""
        parts = list(self.adapter.network.modules())
        settled = (part for part in parts if isinstance(part, Adapter) and part.form.dtype)
        theirs = {inner for part in settled for inner in part.modules()}
        parts = [part for part in parts if part not in theirs]
        own = {t.dtype for part in parts for t in tensors.held_by(part).values()}
        others = [d for d in (torch.float64, torch.float16, torch.bfloat16) if d in own]
        faults, as_it_is = [], [(False, dtype) for dtype in (*others, torch.float32) if others]
        for widen, dtype in [(True, torch.float32), *as_it_is]:
            with ExitStack() as trial:
                trial.enter_context(tensors.replaced(parts if widen else (), tensors.in_float32))
                self.change(dtype=dtype)
                try:
                    found = self.batches()
                except Exception as fault:
                    faults.append(fault)
                    continue
                undo.push(trial.pop_all())
                return found
        if isinstance(faults[0], outputs.Unreadable):
            raise UserError(f"{self.who} cannot be read. {faults[0]}")
        with blaming(f"{self.who} fails on images of {self.shape[1]}x{self.shape[0]} px"):
            raise faults[0]

    def inner_labels(self, seen: Tensor) -> list[str]:
        """The class names of a classifier inside the module, if its scores are passed on."""
        heard: list[Any] = []
        for part in self.adapter.network.modules():
            if len(names := classes.names_in(part)) == seen.shape[1] > 1:
                with (
                    suppress(Exception),
                    part.register_forward_hook(lambda *call: heard.append(call[2])),
                ):
                    outer = self.scores(0)
                    inner = outputs.scores(heard[-1], self.adapter.form.batch[0])[:1].cpu()
                    forms = inner, inner.softmax(1), inner.log_softmax(1)
                    if any(torch.allclose(outer, form, atol=1e-5) for form in forms):
                        return names
        return []

    def _gain(self, level: int, mode: Any = None) -> float | None:
        """How far a small step along the gradient moves the logit, or None without a gradient."""
        self.change(recovery=level)
        x = synthetic(range(3, 4), self.shape).to(self.device).requires_grad_()
        try:
            with torch.enable_grad():
                with mode or nullcontext():
                    logit = self.adapter(x)
                step = torch.autograd.grad(logit.sum(), x)[0].nan_to_num().sign() / 255
        except (RuntimeError, MemoryError, TypeError):
            return None
        if mode and not mode.needed:
            return torch.inf
        with randomness.seeded(0):
            ahead = self.adapter(x.detach() + step)
        with randomness.seeded(0):
            return (ahead - self.adapter(x.detach() - step)).item() if step.any() else None

    def recover_gradient(self) -> None:
        """Lifting a block can also spoil a gradient that was built around it, so the best wins."""
        best, chosen = self._gain(0, gradients.Recovering(0)), 0
        for level in () if best == torch.inf else gradients.LEVELS:
            gain = self._gain(level)
            if gain is not None and (best is None or gain > best + 0.1 * abs(best)):
                best, chosen = gain, level
        self.change(recovery=chosen)

    def speed_up(self, seen: Tensor) -> None:
        """Channels-last memory and linear layers as convolutions, if they change no score."""
        layers = {type(part) for part in self.adapter.network.modules()}
        can_convert = nn.Linear in layers and matmul.is_worthwhile(self.device)
        for channels_last in (True, False) if nn.Conv2d in layers else (False,):
            mode = matmul.LinearAsConvolution()
            self.change(channels_last=channels_last)
            with suppress(Exception):  # such as `view` on channels-last memory
                found = self.scores(0, mode if can_convert else None)
                if torch.allclose(found, seen[:1], 1e-3, 1e-3 * seen.abs().max().item()):
                    self.change(linear_as_convolution=mode.used)
                    return
        self.change(channels_last=False)


def adapt(
    adapter: Adapter,
    shape: Shape,
    device: torch.device,
    who: str,
    returns: Kind | None = None,
    insist: bool = True,
    is_detector: bool = True,
) -> Callable[[], None]:
    """Make the adapter give logits for images of about this shape, and return what undoes that.

    `returns` is what the user says of its scores. Unless they `insist`, it only settles what is
    unclear.
    """
    with ExitStack() as undo, torch.no_grad(), randomness.seeded(0):
        undo.callback(setattr, adapter, "form", adapter.form)
        undo.callback(setattr, adapter, "labels", adapter.labels)
        adapter.form, survey = Form(), _Survey(adapter, shape, device, who)
        buffers = {name: buffer.clone() for name, buffer in adapter.named_buffers()}
        seen, tail = survey.precision(undo)
        adapter.labels = adapter.labels or survey.inner_labels(seen)
        declared = getattr(adapter.network, "returns", None)
        kind = declared if declared in STATED else None
        kind = kind or kinds.infer(survey.scores, seen, tail, returns, insist, who)
        survey.change(kind=kind, mask=adapter.mask(seen.shape[1]))
        if is_detector:  # a defense is attacked through surrogates, and calls the detector
            survey.speed_up(seen)
            if adapter.form.channels_last:
                layers = (part for part in adapter.modules() if type(part) is nn.Conv2d)
                undo.push(tensors.replaced(layers, tensors.channels_last))
            survey.recover_gradient()
        for name, buffer in adapter.named_buffers():  # a module that keeps state is refused later
            if not torch.equal(buffer, buffers[name].to(buffer)):
                buffer.data = buffers[name].to(buffer)
        return undo.pop_all().close
