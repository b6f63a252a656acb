"""From the arguments of `evaluate` to an evaluation whose inputs are loaded and checked."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aigibench import devices, files, protocols
from aigibench.adapter.classes import FakeClass, as_text
from aigibench.data.dataset import Dataset
from aigibench.engine import identity, inputs
from aigibench.entries import factories
from aigibench.entries.defenses import DefenseSpec
from aigibench.entries.entry import Entry, ModelSpec
from aigibench.errors import UserError
from aigibench.results import flags
from aigibench.results.identity import Identity
from aigibench.results.origin import Origin
from aigibench.results.schema import Run
from aigibench.wrappers.batching import MicroBatcher

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """Its modules have not run yet, so `run` has no final id and `identity` has no probes."""

    entry: Entry
    images: inputs.Inputs
    protocol: protocols.Protocol
    batcher: MicroBatcher
    run: Run
    identity: Identity
    origin: Origin | None  # if the run can be put in words
    notice: str


def _ranked_size(source: Dataset, entry: Entry, images: inputs.Inputs, n: int) -> int | None:
    """For a run on the official test images: how many give it a rank, if it uses them as asked."""
    spec, rule, validation = source.spec, entry.preprocess, images.validation
    altered = spec.own_size and (rule.resize or rule.crop)
    other_validation = validation and spec.validation_digest not in (None, validation.digest)
    return None if altered or other_validation or images.test.skipped else spec.ranked_size(n)


def prepare(
    model: ModelSpec,
    defense: DefenseSpec = "none",
    dataset: str | Path | tuple[Any, Any] = "starter",
    extent: inputs.Extent = "protocol",
    *,
    checkpoint: str | Path | None = None,
    fake_class: FakeClass = None,
    returns: str | None = None,
    threshold: float | None = None,
    fpr: float | None = None,
    options: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    validation: Dataset | tuple[Any, Any] | None = None,
    fake_label: str | None = None,
    skip_broken: bool = False,
    resize: int | None = None,
    crop: int | None = None,
    protocol: str | Path | None = None,
    n: int | None = None,
    eps: str | float | None = None,
    norm: str | None = None,
    classes: str | None = None,
    queries: int | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Evaluation:
    for name, value, least in (
        ("n", n, 1),
        ("batch_size", batch_size, 1),
        ("queries", queries, 1),
        ("seed", seed, 0),
    ):
        if value is not None and not (isinstance(value, int) and least <= value < 2**63):
            raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    target = devices.choose(device)
    if isinstance(dataset, str | Path):
        source = Dataset(dataset, data, fake_label)
    elif isinstance(dataset, Sequence) and len(dataset) == 2 and {data, resize, crop} == {None}:
        source = None
    else:
        raise UserError("Give a name, a path, or (images, labels) without data, resize and crop.")
    protocol = protocol or (source.spec.protocol if source else protocols.RANKED)
    rules = protocols.load(protocol, eps, norm, classes, queries)
    reading: dict[str, Any] = {"fake_class": as_text(fake_class), "returns": returns}
    reading |= {"resize": resize, "crop": crop, "threshold": threshold, "fpr": fpr}
    entry = Entry(model, defense, options, dataset=source, checkpoint=checkpoint, **reading)

    images = inputs.choose(source or dataset, validation, entry, n, rules.n, extent, skip_broken)  # type: ignore[arg-type]
    run, known = identity.describe(entry, source, images, rules, seed, target)
    if source and run.official_n:
        run = run._replace(official_n=_ranked_size(source, entry, images, run.official_n))
    if validation and entry.needs_calibration:  # on other images than the protocol's
        where = validation.name if isinstance(validation, Dataset) else "tensors"
        run = run._replace(defense=f"{run.defense} calibrated on {where}", official_n=None)
    for flag in run.flags:
        log.warning("Warning: %s", flags.EXPLANATIONS[flag])
    origin = None
    if source and isinstance(model, str | Path) and isinstance(defense, str) and not validation:
        by_card = entry.detector.architecture and not checkpoint
        arguments = {
            "model": entry.detector.name.partition(" (fake=")[0]
            if by_card
            else factories.display_name(str(model)),
            "checkpoint": checkpoint and files.readable(Path(checkpoint).name),
            "defense": factories.display_name(defense),
            "options": dict(options or {}),
            "dataset": source.name,
            "fake_label": fake_label,
            "skip_broken": skip_broken,
            **reading,
            "protocol": rules.name,
            "eps": None if eps is None else str(eps),
            "norm": norm,
            "classes": classes,
            "queries": queries,
            "seed": seed,
        }
        given = {k: v for k, v in arguments.items() if v or (k == "threshold" and v is not None)}
        origin = entry.detector.origin._replace(arguments=given)
    notice = source.spec.notice if source else ""
    batcher = MicroBatcher(target, batch_size)
    return Evaluation(entry, images, rules, batcher, run, known, origin, notice)
