"""The training loop. It saves its state as it goes, and resumes from it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from rich.progress import Progress

from aigibench import devices, files
from aigibench.entries.defenses import Loss
from aigibench.entries.detector import Detector
from aigibench.errors import UserError
from aigibench.randomness import derive, reseed
from aigibench.training.average import Average
from aigibench.training.batches import Batches
from aigibench.training.optimizer import Optimizer
from aigibench.training.recipe import Recipe

log = logging.getLogger(__name__)

# A run of more epochs than this is not validated and saved after each, which could take longer.
_MOST_SAVES = 30


def precision(device: torch.device) -> torch.autocast:
    # No cache: a cast made while searching for examples would carry no gradient.
    enabled = devices.has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


@devices.keeping_freed_memory()
def fit(
    detector: Detector,
    batches: Batches,
    recipe: Recipe,
    *,
    loss_of: Loss,
    after_epoch: Callable[[int, float], None],
    state_file: Path,
    device: torch.device,
    progress: Progress,
) -> None:
    layout = torch.channels_last if detector.form.channels_last else torch.contiguous_format
    if device.type != "cpu":
        detector.form = replace(detector.form, linear_as_convolution=False)
    detector.to(device).to(memory_format=layout)
    trained = {name: p for name, p in detector.named_parameters() if p.requires_grad}
    optimizer = Optimizer(list(trained.values()), recipe)
    steps = recipe.epochs * len(batches)
    warm_up = max(1, steps // 5)

    frozen = dict(detector.named_parameters()).keys() - trained.keys()

    def weights() -> dict[str, torch.Tensor]:
        return {k: v for k, v in detector.state_dict().items() if k not in frozen}

    average = Average(recipe.average * steps)

    done = 0
    if state_file.exists():
        state = torch.load(state_file, map_location=device, weights_only=True)
        detector.load_state_dict(state["weights"], strict=False)
        optimizer.restore(state["optimizer"])
        average.weights = state.get("average", {})
        done = state["epochs"]
        log.warning("Resuming after epoch %d.", done)

    task = progress.add_task("training", total=steps, completed=done * len(batches))
    for epoch in range(done, recipe.epochs):
        detector.train()
        reseed(derive(recipe.seed, "dropout", epoch))
        losses = []
        shuffled = batches.epoch(derive(recipe.seed, "order", epoch), device)
        for step, (x, y) in enumerate(shuffled, epoch * len(batches)):
            with precision(device):
                loss = loss_of(detector, x.contiguous(memory_format=layout), y)
            rise, fall = (step + 1) / warm_up, (steps - step) / max(1, steps - warm_up)
            optimizer.descend(loss, recipe.lr * min(rise, fall))
            if recipe.average:
                average.add(weights(), step)
            losses.append(loss.detach())
            progress.update(task, completed=step + 1)

        if (recipe.epochs - epoch - 1) % -(-recipe.epochs // _MOST_SAVES):
            continue
        mean = torch.stack(losses).mean().item()
        if not mean < float("inf"):
            raise UserError(f"Training diverged in epoch {epoch + 1}. Lower --lr.")
        if epoch + 1 == recipe.epochs:
            detector.load_state_dict(average.weights, strict=False)
        detector.eval()
        after_epoch(epoch + 1, mean)
        with files.atomic(state_file) as scratch:
            state = {"weights": weights(), "optimizer": optimizer.state(), "epochs": epoch + 1}
            torch.save(state | {"average": average.weights}, scratch)
    detector.eval()
