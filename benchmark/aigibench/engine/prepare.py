"""From the arguments of `evaluate` to a job whose inputs are loaded and checked."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from aigibench import devices, protocols
from aigibench.data.dataset import Dataset
from aigibench.diagnostics import flags
from aigibench.engine import identity, inputs
from aigibench.engine.chunks import Chunks
from aigibench.engine.job import Job
from aigibench.engine.shelf import Shelf
from aigibench.entries import factories
from aigibench.entries.defenses import DefenseSpec
from aigibench.entries.entry import Entry
from aigibench.errors import UserError

log = logging.getLogger(__name__)


def prepare(
    model: str | nn.Module,
    defense: DefenseSpec = "none",
    dataset: str | Path | tuple[Any, Any] = "starter",
    *,
    checkpoint: str | Path | None = None,
    fake_class: str | int | None = None,
    options: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    validation: Dataset | tuple[Any, Any] | None = None,
    fake_label: str | None = None,
    skip_broken: bool = False,
    crop: int | None = None,
    protocol: str | Path | None = None,
    n: int | None = None,
    eps: str | float | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    shelf: Shelf | None = None,
) -> Job:
    for name, value, least in (("n", n, 1), ("batch_size", batch_size, 1), ("seed", seed, 0)):
        if value is not None and not (isinstance(value, int) and least <= value < 2**63):
            raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    target = devices.choose(device)
    if isinstance(dataset, str | Path):
        source = Dataset(dataset, data, fake_label)
    elif isinstance(dataset, Sequence) and len(dataset) == 2 and (data, crop) == (None, None):
        source = None
    else:
        raise UserError("Give a name, a path, or (images, labels) without `data` and `crop`.")
    rules = protocols.load(protocol or (source.spec.protocol if source else protocols.RANKED), eps)
    entry = Entry(
        model,
        defense,
        options,
        dataset=source.name if source else None,
        checkpoint=checkpoint,
        fake_class=fake_class,
        crop=crop,
    )

    images = inputs.choose(source or dataset, validation, entry, n, rules.n, skip_broken)  # type: ignore[arg-type]
    run = identity.describe(entry, source, images, rules, seed, target)
    if validation and entry.needs_calibration:  # on other images than the protocol's
        where = validation.name if isinstance(validation, Dataset) else "tensors"
        run = run._replace(defense=f"{run.defense} calibrated on {where}", official_n=None)
    for flag in run.flags:
        log.warning("Warning: %s", flags.EXPLANATIONS[flag])
    origin = None
    if source and isinstance(model, str) and isinstance(defense, str) and not validation:
        resolved = entry.detector.architecture and not checkpoint
        arguments = {
            "model": entry.detector.name if resolved else factories.display_name(model),
            "checkpoint": checkpoint and Path(checkpoint).name,
            "fake_class": None if fake_class is None else str(fake_class),
            "defense": factories.display_name(defense),
            "options": dict(options or {}),
            "dataset": source.name,
            "fake_label": fake_label,
            "skip_broken": skip_broken,
            "crop": crop,
            "protocol": rules.name,
            "eps": None if eps is None else str(eps),
            "seed": seed,
        }
        origin = entry.detector.origin._replace(arguments={k: v for k, v in arguments.items() if v})
    notice = source.spec.notice if source else ""
    return Job(entry, images, rules, Chunks(target, batch_size), run, origin, notice, shelf)
