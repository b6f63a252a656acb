"""Check that a detector or defense can be judged, and learn how it behaves."""

import math
import time

import torch
from torch import Tensor, nn

from aigibench import randomness
from aigibench.entries.detector import one_logit
from aigibench.entries.entry import Entry
from aigibench.errors import UserError, blaming


def probe_size(shape: tuple[int, int]) -> int:
    return 16 if shape[0] * shape[1] <= 64 * 64 else 4


class Subject:
    """A module that gave the same answers for the same image and seed, whatever else it saw."""

    def __init__(self, module: nn.Module, probe: Tensor, what: str) -> None:
        self.module, self.what = module, what
        self._pair = torch.stack([probe[0], probe[-1].flip(-1)])
        self._versions = [p._version for p in module.parameters()]
        self._buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}

        with blaming(f"{what} fails on images shaped {tuple(probe.shape)}"):
            self._reference = self._seeded(self._pair)
            randomness.reseed(0)
            before, start = randomness.snapshot(), time.perf_counter()
            logits = self._seeded(probe).cpu()
            self.seconds_per_image = (time.perf_counter() - start) / len(probe)
            self.random = randomness.snapshot() != before or getattr(module, "random", 0) is True
            if logits.isnan().any():
                raise UserError(f"{what} returns NaN on clean images.")
            typical = logits.abs().quantile(0.75, interpolation="lower").item()
            # A power of two, so that rounding noise in the logits does not reach it.
            self.scale = 2.0 ** round(math.log2(typical)) if 0 < typical < math.inf else 1.0
            self.check_unchanged()
            self._check_independent()
            copies = self._seeded(probe[:1].repeat(4, 1, 1, 1)) if self.random else logits
            self.shares_draws = self.random and len(copies.unique()) == 1
        self.differentiable = self._has_gradient()

    @property
    def flags(self) -> list[str]:
        raised = {"non-differentiable": not self.differentiable, "random": self.random}
        return [flag for flag, applies in raised.items() if applies]

    def __call__(self, x: Tensor) -> Tensor:
        return one_logit(self.module(x.clone()), len(x))  # a copy: some models work in place

    @torch.no_grad()
    def _seeded(self, x: Tensor) -> Tensor:
        randomness.reseed(0)
        return self(x).double()

    def _same(self, a: Tensor, b: Tensor, tolerance: float = 1e-4) -> bool:
        return torch.allclose(a, b, rtol=tolerance, atol=tolerance * self.scale)

    def check_unchanged(self) -> None:
        """Also called before work is saved, because state can take many calls to show."""
        again = self._seeded(self._pair)
        buffers = dict(self.module.named_buffers())
        for name, old in self._buffers.items():
            if old.shape != buffers[name].shape or not buffers[name].isclose(old, 0, 0, True).all():
                for key, value in self._buffers.items():
                    buffers[key].data = value
                raise UserError(f"{self.what} keeps state: its buffer {name} changes in eval mode.")
        if self._versions != [p._version for p in self.module.parameters()]:
            raise UserError(f"{self.what} keeps state: its parameters change as it runs.")
        if not self._same(again, self._reference):
            raise UserError(
                f"{self.what} keeps state: the same images and seed gave different outputs. If it "
                "is random, draw from the global generator of torch, numpy or random."
            )

    def _check_independent(self) -> None:
        first, second = self._pair
        stranger = torch.rand(first.shape, generator=randomness.generator("probe")).to(first) / 2
        same = self._same(self._seeded(torch.stack([first, stranger]))[0], self._reference[0])
        if not self.random:  # a random module is only ever given copies of one image
            same &= self._same(self._seeded(torch.stack([stranger, second]))[1], self._reference[1])
            # Loosely: another batch size rounds differently, and a defense may magnify that.
            same &= self._same(self._seeded(second[None])[0], self._reference[1], 0.1)
        if not same:
            raise UserError(
                f"{self.what} mixes the images of a batch: an image's output changed with its "
                "neighbours. Look for batch statistics, or a reduction over axis 0."
            )

    def _has_gradient(self) -> bool:
        x = self._pair.clone().requires_grad_()
        try:
            with torch.enable_grad():
                torch.autograd.grad(self(x).sum(), x)
        except RuntimeError:  # detached, or NumPy inside
            return False
        return True


def subjects(entry: Entry, probe: Tensor) -> tuple[Subject, Subject]:
    """The entry's detector and defense, checked. Without a defense they are the same object."""
    detector = Subject(entry.detector, probe, f"The model {entry.detector.name}")
    if entry.defense is entry.detector:
        return detector, detector
    return detector, Subject(entry.defense, probe, f"The defense {entry.defense_name}")
