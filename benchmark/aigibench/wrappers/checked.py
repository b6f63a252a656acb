"""Check that a detector or defense can be judged, and learn how it behaves."""

import math
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from aigibench import randomness
from aigibench.entries import links
from aigibench.entries.detector import Detector
from aigibench.errors import UserError, blaming


class Unsound(UserError):
    """A module for which no accuracy is defined."""

    def __init__(self, flag: str, message: str) -> None:
        super().__init__(message)
        self.flag = flag


def probe_size(shape: tuple[int, int]) -> int:
    return 16 if shape[0] * shape[1] <= 64 * 64 else 4


class Subject:
    """A module that gave the same answers for the same image and seed, whatever else it saw."""

    def __init__(self, module: nn.Module, probe: Tensor, what: str) -> None:
        self.module, self.what = module, what
        self.pair = torch.stack([probe[0], probe[-1].flip(-1)])
        self._versions = [p._version for p in module.parameters()]
        self._buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}

        with blaming(f"{what} fails on images shaped {tuple(probe.shape)}"):
            self.link: links.Link = links.plain
            if isinstance(module, Detector):
                module.link = links.plain
            randomness.reseed(0)
            before = randomness.snapshot()
            first = self._seeded(self.pair)
            self.random = randomness.snapshot() != before or getattr(module, "random", 0) is True
            self.squashed = bool((first.abs() <= 1).all()) and self._unsquash(probe)
            self._reference = self._seeded(self.pair) if self.squashed else first

            probe = probe[:4] if self.random else probe  # each draw may be slow
            start = time.perf_counter()
            logits = self._seeded(probe).cpu()
            self.seconds_per_image = (time.perf_counter() - start) / len(probe)
            self.random |= randomness.snapshot() != before
            if logits.isnan().any():
                raise UserError(f"{what} returns NaN on clean images.")
            self.typical = logits.abs().quantile(0.75, interpolation="higher").item()
            # A power of two, so that rounding noise in the logits does not reach it.
            self.scale = (
                2.0 ** round(math.log2(self.typical)) if 0 < self.typical < math.inf else 1.0
            )
            self.check_unchanged()
            self._check_independent()
            self.shares_draws = self.random and self._draws_used(1) == self._draws_used(2)
        self.gradient = self.gradient_of(self)

    def __call__(self, x: Tensor) -> Tensor:
        return self.link(self.module, x.clone())  # a copy: some models work in place

    @property
    def differentiable(self) -> bool:
        return self.gradient is not None

    @torch.no_grad()
    def _seeded(self, x: Tensor) -> Tensor:
        randomness.reseed(0)
        return self(x).double()

    def _draws_used(self, copies: int) -> object:
        """The same for any number of copies if one draw serves a whole batch."""
        self._seeded(self.pair[:1].repeat(copies, 1, 1, 1))
        return randomness.snapshot()

    def _unsquash(self, probe: Tensor) -> bool:
        if isinstance(self.module, Detector):  # inside it, so that a defense gets logits too
            self.module.link = link = links.infer(self.module.raw, probe)
        else:
            self.link = link = links.infer(self.module, probe)
        return link is not links.plain

    def _same(self, a: Tensor, b: Tensor, tolerance: float = 1e-4) -> bool:
        return torch.allclose(a, b, rtol=tolerance, atol=tolerance * self.scale)

    def check_unchanged(self) -> None:
        """Also called before work is saved, because state can take many calls to show."""
        again, cause = self._seeded(self.pair), ""
        buffers = dict(self.module.named_buffers())
        for name, old in self._buffers.items():
            if not torch.equal(buffers[name], old) and not old.isnan().any():
                buffers[name].data, cause = old, f"its buffer {name} changes in eval mode."
        if self._versions != [p._version for p in self.module.parameters()]:
            cause = "its parameters change as it runs."
        if not cause and not self._same(again, self._reference):
            cause = (
                "the same images and seed gave different outputs. If it is random, draw from the "
                "global generator of torch, numpy or random."
            )
        if cause:
            raise Unsound("stateful", f"{self.what} keeps state: {cause}")

    def _check_independent(self) -> None:
        first, second = self.pair
        stranger = torch.rand(first.shape, generator=randomness.generator("probe")).to(first) / 2
        same = self._same(self._seeded(torch.stack([first, stranger]))[0], self._reference[0])
        if not self.random:  # a random module is only ever given copies of one image
            same &= self._same(self._seeded(torch.stack([stranger, second]))[1], self._reference[1])
            # Loosely: another batch size rounds differently, and a defense may magnify that.
            same &= self._same(self._seeded(second[None])[0], self._reference[1], 0.1)
        if not same:
            raise Unsound(
                "batch-dependent",
                f"{self.what} mixes the images of a batch: an image's output changed with its "
                "neighbours. Look for batch statistics, or a reduction over axis 0.",
            )

    def gradient_of(self, forward: Callable[[Tensor], Tensor], seed: int = 0) -> Tensor | None:
        """On the pair of probe images, or None if there is none."""
        randomness.reseed(seed)
        x = self.pair.clone().requires_grad_()
        try:
            with torch.enable_grad():
                return torch.autograd.grad(forward(x).sum(), x)[0]
        except (RuntimeError, NotImplementedError):  # detached, or NumPy inside
            return None
