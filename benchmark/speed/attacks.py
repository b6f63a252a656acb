"""Time one attack of aigibench beside the peers', on the same model and images.

aigibench's time is a whole call of `evaluate`: loading the model, selecting and decoding images,
checking the model, attacking, judging and writing Parquet. A peer is given tensors and a loaded
model, and its images are scored afterwards, off the clock.
"""

import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

import aigibench
import apart
from aigibench import devices
from aigibench.engine.prepare import prepare
from aigibench.results.origin import command
from peers import PEERS, Classes, P


class Timing(NamedTuple):
    library: str
    seconds: float
    accuracy: float | None  # None if it was stopped
    l2: float = 0  # the median size of its changes
    survivors: frozenset[int] = frozenset()

    def __str__(self) -> str:
        if self.accuracy is None:
            return f"{self.library} over {self.seconds:.3g} s"
        size = f", L2 {self.l2:.2f}" if self.l2 else ""
        return f"{self.library} {self.seconds:.3g} s ({self.accuracy:.1%}{size})"


class _TooSlow(Exception):
    pass


def ours(settings: dict[str, Any], attack: str) -> tuple[Timing, float]:
    """And the upper end of the accuracy's interval."""
    with tempfile.TemporaryDirectory() as results:
        start = time.perf_counter()
        result = aigibench.evaluate(**settings, attacks=attack, results=results)
        seconds, total = time.perf_counter() - start, result.totals[attack]
    survivors = frozenset(r.position for r in result.rows if r.attack == attack and r.correct)
    size = total.median_l2 or 0 if attack == "cw" else 0
    return Timing("aigibench", seconds, total.accuracy, size, survivors), total.high


def through_cli(settings: dict[str, Any], attack: str) -> float:
    with tempfile.TemporaryDirectory() as results:
        words = shlex.split(command("eval", settings | {"attacks": attack, "results": results}))
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", *words], check=True, capture_output=True)
        return time.perf_counter() - start


def _peer(name: str, column: str, settings: dict[str, Any], limit: float) -> Timing:
    attack, l2 = PEERS[column][name], column == "cw"
    job, device = prepare(**settings), devices.choose(None)
    model, positions = Classes(job.entry.detector).to(device).eval(), range(job.images.n)
    model.requires_grad_(False)  # or some would also compute the weights' gradients
    x, y = job.images.test.load(positions).to(device), job.images.test.labels(positions).to(device)
    size = max(4, job.batcher.planned(job.images.test.shapes[0]))  # batches that suit the device

    def watch(*_: object) -> None:
        if time.perf_counter() - start > limit:
            raise _TooSlow

    model(x[:size].clone().requires_grad_()).sum().backward()  # warms up
    start = time.perf_counter()
    with model.register_forward_pre_hook(watch):
        try:
            parts = zip(x.split(size), y.split(size), strict=True)
            points = torch.cat([attack(model, some, labels).detach() for some, labels in parts])
        except _TooSlow:
            return Timing(name, limit, None)
        points.sum().item()  # waits for a GPU
        seconds = time.perf_counter() - start
    delta: Tensor = (points - x).flatten(1)
    if not l2:  # a point outside the ball is no success
        points = torch.where((delta.abs().amax(1) <= P.eps + 1e-6).view(-1, 1, 1, 1), points, x)
    with torch.no_grad():
        right = torch.cat([model(some).argmax(1) for some in points.split(size)]) == y
    norms = delta.norm(dim=1)
    median = norms[norms > 0].median().item() if l2 and norms.any() else 0
    survivors = frozenset(right.nonzero()[:, 0].tolist())
    return Timing(name, seconds, right.float().mean().item(), median, survivors)


def peers(settings: dict[str, Any], attack: str, high: float, patience: float) -> Iterator[Timing]:
    """A peer is stopped at `patience` times the fastest one so far that is as strong as ours."""
    fastest = float("inf")
    for name in PEERS[attack]:
        yield (found := apart.call(_peer, name, attack, settings, patience * fastest))
        if found.accuracy is not None and found.accuracy <= high:
            fastest = min(fastest, found.seconds)
