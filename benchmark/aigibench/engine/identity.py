"""A run's row: what identifies it, and where and when it ran."""

import importlib.metadata
import json
import platform
from datetime import UTC, datetime

import torch

from aigibench import devices, protocols
from aigibench.data.dataset import Dataset
from aigibench.data.index import content_id
from aigibench.diagnostics import flags
from aigibench.engine.inputs import Inputs
from aigibench.entries.entry import Entry
from aigibench.entries.fingerprint import fingerprint
from aigibench.protocols import Protocol
from aigibench.results.schema import Run

_PACKAGES = ("aigibench", "torch", "torchvision", "pyautoattack", "pillow", "numpy")


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)


def describe(
    entry: Entry,
    dataset: Dataset | None,
    inputs: Inputs,
    protocol: Protocol,
    seed: int,
    device: torch.device,
) -> Run:
    """Call this before the modules run: what calibration finds may vary with the hardware."""
    network = entry.detector.network
    model = fingerprint((network, entry.detector.preprocess.scale_to))
    calibrated_on = inputs.validation and inputs.validation.digest
    defense = fingerprint((entry.defense, calibrated_on), known=[entry.detector, network])
    identity = model, defense, inputs.test.digest, str(entry.preprocess), protocol.digest, seed

    ranked = protocols.load(protocols.RANKED)
    official = (
        dataset is not None
        and inputs.test.digest == dataset.spec.digest
        and (protocol.name, protocol.digest, seed) == (ranked.name, ranked.digest, 0)
    )
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return Run(
        run_id=content_id(repr(identity).encode())[:16],
        model=entry.detector.name,
        defense=entry.defense_name,
        dataset=dataset.name if dataset else "tensors",
        protocol=protocol.name,
        eps=protocol.eps,
        seed=seed,
        preprocess=str(entry.preprocess) if dataset else "none",
        official_n=ranked.n if official else None,
        model_hash=model,
        defense_hash=defense,
        images_hash=inputs.test.digest,
        protocol_hash=protocol.digest,
        protocol_settings=protocol.model_dump_json(),
        calibration="null",
        versions=json.dumps(versions | {"python": platform.python_version()}),
        hardware=devices.describe(device),
        started=now(),
        updated=now(),
        seconds=0,
        inference_ms=0,
        skipped=inputs.test.skipped,
        flags=sorted(flags.of_images(inputs.test, inputs.n)),
        totals=[],
    )
