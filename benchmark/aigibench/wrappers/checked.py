"""Check that a detector or defense can be judged, and learn how it behaves."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from aigibench import randomness
from aigibench.adapter.logits import DispatchMode
from aigibench.adapter.module import Adapter
from aigibench.errors import UserError, blaming
from aigibench.wrappers.batching import MicroBatcher

Forward = Callable[[Tensor], Tensor]

# If each copy is seen to get draws of its own, and if that cannot be told.
_ALL_COPIES, _SOME_COPIES = 1024, 5


class _Drawn(DispatchMode):
    """Counts the random values that are drawn on a GPU, whose generator moves by calls alone."""

    values = 0

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operation(*args, **kwargs or {})
        if torch.Tag.nondeterministic_seeded in operation.tags and isinstance(result, Tensor):
            self.values += 0 if result.is_cpu else result.numel()
        return result


class Unsound(UserError):
    """A module for which no accuracy is defined."""

    def __init__(self, flag: str, message: str) -> None:
        super().__init__(message)
        self.flag = flag


def probe_size(shape: tuple[int, int]) -> int:
    return 16 if shape[0] * shape[1] <= 64 * 64 else 4


class CheckedModule:
    """A module that gave the same answers for the same image and seed, whatever else it saw."""

    def __init__(self, module: Adapter, probe: Tensor, who: str) -> None:
        self.module, self.who = module, who
        self.pair = torch.stack([probe[0], probe[-1].flip(-1)])
        self._batcher = MicroBatcher(probe.device, len(probe) + 1, quiet=True)
        self._versions = [p._version for p in module.parameters()]
        self._buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}

        with blaming(f"{who} fails on images shaped {tuple(probe.shape)}"):
            randomness.reseed(0)
            before = randomness.snapshot()
            self.reference, self.seconds_per_call = self._timed(self.pair)
            declared = getattr(module.network, "random", 0) is True
            self.random = randomness.snapshot() != before or declared

            self.probe = probe[:4] if self.random else probe  # each draw may be slow
            self.logits, seconds = self._timed(self.probe)
            self.seconds_per_image = seconds / len(self.probe)
            self.random |= randomness.snapshot() != before
            if self.logits.isnan().any():
                raise UserError(f"{who} returns NaN on clean images.")
            self.typical = self.logits.abs().quantile(0.75, interpolation="higher").item()
            # A power of two, so that rounding noise in the logits does not reach it.
            finite = 0 < self.typical < math.inf
            self.scale = 2.0 ** round(math.log2(self.typical)) if finite else 1.0
            self.check_unchanged()
            self._check_independent()
            self.copies = self._independent_copies() if self.random else 1

    @torch.no_grad()
    def seeded(self, x: Tensor) -> Tensor:
        """Its logits on the CPU, always from the same draws."""
        randomness.reseed(0)
        logits = torch.empty(len(x), dtype=torch.float64)
        for attempt in self._batcher.attempts(x.shape):
            with attempt as part:
                logits[part] = self.module(x[part]).cpu()
        return logits

    def _timed(self, x: Tensor) -> tuple[Tensor, float]:
        start = time.perf_counter()
        return self.seeded(x), time.perf_counter() - start

    @torch.no_grad()
    def _independent_copies(self) -> int:
        """How many copies of an image one call may take. Those that share a draw count once."""

        def used(*calls: int) -> tuple[object, int]:
            randomness.reseed(0)
            with _Drawn() as drawn:
                for copies in calls:
                    self.module(self.pair[:1].repeat(copies, 1, 1, 1))
            return randomness.snapshot(with_gpus=False), drawn.values

        one, two, twice = used(1), used(2), used(1, 1)
        if one == two != twice:
            return 1
        return _ALL_COPIES if two == twice != one else _SOME_COPIES

    @property
    def gives_both_answers(self) -> bool:
        return bool(self.logits.min() <= 0 < self.logits.max())

    @property
    def gives_labels(self) -> bool:
        """Or votes, which tell a search hardly more."""
        return 2 * len(self.logits.unique()) <= len(self.logits)

    @cached_property
    def ignores_images(self) -> bool:
        """As a constant guess or a coin does. The clean probes show it, from the same draws."""
        others = torch.rand(self.probe.shape, generator=randomness.generator("probe")).to(
            self.probe
        )
        return all(
            torch.equal(self.seeded(x), self.logits)
            for x in (others, self.probe.flip(0), 1 - self.probe)
        )

    def same(self, a: Tensor, b: Tensor, tolerance: float = 1e-4) -> bool:
        return torch.allclose(a, b, rtol=tolerance, atol=tolerance * self.scale)

    def check_unchanged(self) -> None:
        """Also called before work is saved, because state can take many calls to show."""
        again, cause = self.seeded(self.pair), ""
        buffers = dict(self.module.named_buffers())
        for name, old in self._buffers.items():
            if not torch.equal(buffers[name], old) and not old.isnan().any():
                buffers[name].data, cause = old, f"its buffer {name} changes in eval mode."
        if self._versions != [p._version for p in self.module.parameters()]:
            cause = "its parameters change as it runs."
        if not cause and not self.same(again, self.reference):
            cause = (
                "the same images and seed gave different outputs. If it is random, draw from the "
                "global generator of torch, numpy or random."
            )
        if cause:
            raise Unsound("stateful", f"{self.who} keeps state: {cause}")

    def _check_independent(self) -> None:
        first, second = self.pair
        stranger = torch.rand(first.shape, generator=randomness.generator("probe")).to(first) / 2
        same = self.same(self.seeded(torch.stack([first, stranger]))[0], self.reference[0])
        if not self.random:  # the judge only ever gives a random module copies of one image
            same &= self.same(self.seeded(torch.stack([stranger, second]))[1], self.reference[1])
            # Loosely: another batch size rounds differently, and a defense may magnify that.
            same &= self.same(self.seeded(second[None])[0], self.reference[1], 0.1)
        if not same:
            raise Unsound(
                "batch-dependent",
                f"{self.who} mixes the images of a batch: an image's output changed with its "
                "neighbours. Look for batch statistics, or a reduction over axis 0.",
            )

    def gradient_of(self, forward: Forward, seed: int = 0) -> Tensor | None:
        """On the pair of probe images, or None if there is none. Lack of memory is not that."""
        randomness.reseed(seed)
        gradient = torch.empty_like(self.pair)
        try:
            for attempt in self._batcher.attempts(self.pair.shape):
                with attempt as part, torch.enable_grad():
                    x = self.pair[part].clone().requires_grad_()
                    gradient[part] = torch.autograd.grad(forward(x).sum(), x)[0]
        except RuntimeError:  # detached, or NumPy inside
            return None
        return gradient

    @cached_property
    def gradient(self) -> Tensor | None:
        return self.gradient_of(self.module)

    @property
    def differentiable(self) -> bool:
        return self.gradient is not None

    @cached_property
    def has_slope(self) -> bool:
        """Whether its gradient can lead an attack anywhere."""
        return self.gradient is not None and bool(self.gradient.nan_to_num().any())
