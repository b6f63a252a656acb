"""Time the ladder's columns, `smallest` and L2, at 32 and 256 px, beside what peers have."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torchattacks
from adv_lib.attacks import ddn
from pyautoattack import AutoAttack
from pyautoattack.square import SquareAttack
from torch import Tensor, nn

import aigibench
import attacks
from aigibench import devices
from aigibench.engine.prepare import prepare
from aigibench.threat_model import psnr
from peers import Classes, P

CASES = ("npr.cifake", "cifake", 500), ("ferretnet.progan", "progan-mini", 16)
Peer = Callable[[nn.Module, Tensor, Tensor], Tensor]


class _Mean(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self]).mean(0)


def _passes(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    for _ in range(1 + len(P.settings("edits").each)):
        model(x)
    return x


def _peer(column: str, source: str, eps: float, device: torch.device) -> tuple[str, Peer]:
    """For `edits` no library has the attack, so it is the model's own passes."""
    if column == "edits":
        return "its passes alone", _passes
    if column == "transfer":
        members = _Mean(map(aigibench.load_model, source.split(" + ")))
        public = Classes(members).requires_grad_(False).to(device).eval()
        steps = P.settings("transfer").steps
        attack = torchattacks.MIFGSM(public, eps, alpha=2.5 * eps / steps, steps=steps)
        return "torchattacks MI-FGSM", lambda model, x, y: attack(x, y)
    if column == "queries":
        settings = {"n_queries": P.settings("queries").queries, "eps": eps, "device": device}
        return "pyautoattack Square", lambda m, x, y: SquareAttack(m, **settings).perturb(x, y)
    if column == "smallest":
        return "adv-lib DDN", lambda model, x, y: ddn(model, x, y, steps=100, levels=256)

    def autoattack(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        suite = AutoAttack(model, norm="L2", eps=eps, seed=0, device=device)
        suite.logger.setLevel(logging.ERROR)
        suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = 1
        return suite.run_standard_evaluation(x, y, batch_size=len(x))[0]

    return "pyautoattack", autoattack


def _row(settings: dict[str, Any], column: str) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as results:
        start = time.perf_counter()
        result = aigibench.evaluate(**settings, attacks=column, results=results)
        seconds = time.perf_counter() - start
    job, device = prepare(**settings), devices.choose(None)
    test, positions = job.images.test, range(result.n)
    x, y = test.load(positions).to(device), test.labels(positions).to(device)
    model = Classes(job.entry.detector).requires_grad_(False).to(device).eval()
    source = next(row.source for row in result.rows if row.attack == column)
    name, peer = _peer(column, source, result.run.eps, device)
    size, start = max(4, job.batcher.planned(x.shape)), time.perf_counter()
    parts = zip(x.split(size), y.split(size), strict=True)
    points = torch.cat([peer(model, *part).detach() for part in parts]).cpu()
    peer_seconds = time.perf_counter() - start
    right = torch.cat([model(some.to(device)).argmax(1) for some in points.split(size)]) == y
    ours, theirs = f"{result.accuracy[column]:.1%}", f" ({right.float().mean():.1%})"
    if column == "smallest":
        lengths = (points - x.cpu()).flatten(1).norm(dim=1)
        median = psnr(lengths[lengths > 0].quantile(0.5).item(), x[0].numel())
        ours, theirs = f"{ours}, {result.median_psnr:.1f} dB", f"{theirs[:-1]}, {median:.1f} dB)"
    return (
        f"{seconds:.3g} s ({ours}); CLI {attacks.through_cli(settings, column):.3g} s",
        f"{name} {peer_seconds:.3g} s" + theirs * (column != "edits"),
        f"{peer_seconds / seconds:.1f}x",
    )


def measure() -> Iterator[tuple[object, ...]]:
    yield "model", "column", "images", "aigibench", "peer", "ratio"
    yield ("---",) * 6
    for model, dataset, n in CASES:
        settings = {"model": model, "dataset": dataset, "n": n}
        attacks.ours(settings | {"n": 2}, "transfer")  # nobody pays for imports
        for column in ("edits", "transfer", "queries", "smallest"):
            yield f"`{model}`", f"`{column}`", n, *_row(settings, column)
        yield f"`{model}`", "L2 `worst_case`", n, *_row(settings | {"norm": "l2"}, "worst_case")
