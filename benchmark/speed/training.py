"""Time an epoch of fast adversarial training beside a plain float32 loop.

Both decode the same images, and take the same steps with AdamW from the same untrained model.
"""

import tempfile
import time
from pathlib import Path

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from aigibench import devices
from aigibench.entries import defenses
from aigibench.entries.detector import Detector
from aigibench.progress import bars
from aigibench.training.batches import Batches
from aigibench.training.loop import fit
from aigibench.training.plan import plan
from aigibench.training.recipe import Recipe
from aigibench_zoo.adversary import EPS


def _setting(model: str, dataset: str, n: int) -> tuple[Detector, Batches, Recipe]:
    _, images, _, initial, recipe = plan(
        model, dataset, "fast-at", n=n, epochs=1, optimizer="adamw"
    )
    return (
        initial.detector,
        Batches(images, initial.blueprint.preprocess, recipe.batch_size, False),
        recipe,
    )


def ours(model: str, dataset: str, n: int) -> float:
    setting = _setting(model, dataset, n)
    with tempfile.TemporaryDirectory() as folder, bars(False) as progress:
        start = time.perf_counter()
        fit(
            *setting,
            loss_of=defenses.training_loss("fast-at", {}),
            after_epoch=lambda epoch, loss: None,
            state_file=Path(folder, "state"),
            device=devices.choose(None),
            progress=progress,
        )
        return time.perf_counter() - start


def plain(model: str, dataset: str, n: int) -> float:
    (detector, batches, _), device = _setting(model, dataset, n), devices.choose(None)
    start, optimizer = (
        time.perf_counter(),
        torch.optim.AdamW(detector.to(device).parameters(), 1e-4),
    )
    for x, y in ((x.contiguous(), y.float()) for x, y in batches.epoch(0, device)):
        near = (x + torch.empty_like(x).uniform_(-EPS, EPS)).clamp(0, 1).requires_grad_()
        (gradient,) = torch.autograd.grad(cross_entropy(detector.eval()(near), y), near)
        near = (near.detach() + 1.25 * EPS * gradient.sign()).clamp(x - EPS, x + EPS).clamp(0, 1)
        optimizer.zero_grad()
        (loss := cross_entropy(detector.train()(near), y)).backward()
        optimizer.step()
    loss.item()  # waits for a GPU
    return time.perf_counter() - start
