"""Describe a run, and take the probes that say what its modules do."""

import importlib.metadata
import json
import platform
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from aigibench import devices, protocols, randomness
from aigibench.adapter.logits import name_of
from aigibench.adapter.module import Adapter
from aigibench.data.dataset import Dataset
from aigibench.data.index import content_id
from aigibench.engine.inputs import Inputs
from aigibench.entries import fingerprint
from aigibench.entries.entry import Entry
from aigibench.protocols import Protocol
from aigibench.results import flags
from aigibench.results.identity import Identity, Probes
from aigibench.results.schema import Run
from aigibench.wrappers.batching import MicroBatcher

_PACKAGES = ("aigibench", "torch", "torchvision", "pyautoattack", "pillow", "numpy")
_COMPARISONS = ("gt", "ge", "lt", "le", "clamp", "clip", "tensor", "as_tensor")


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)


def _digest(*parts: object) -> str:
    return content_id(repr(parts).encode())[:16]


def key_of(model: str, defense: str, inputs: Inputs, entry: Entry, protocol: str, seed: int) -> str:
    """From the hashes of the model, the defense and the protocol."""
    return _digest(model, defense, inputs.test.digest, str(entry.preprocess), protocol, seed)


def describe(
    entry: Entry,
    dataset: Dataset | None,
    inputs: Inputs,
    protocol: Protocol,
    seed: int,
    device: torch.device,
) -> tuple[Run, Identity]:
    """All but the probes and the id. Call this before the modules run, which may change them."""
    detector, defense = entry.detector, entry.defense
    weights, code = fingerprint.weights(detector), [fingerprint.code(detector.network), ""]
    reading: tuple[object, ...] = detector.preprocess.scale_to, detector.fake_class, entry.returns
    if entry.threshold is not None or entry.fpr:
        reading += (
            entry.threshold,
            entry.fpr,
            entry.fpr and inputs.validation and inputs.validation.digest,
        )
    model_hash = _digest(detector.version or code[0], weights, reading)
    defense_version, defense_hash = "none", _digest("none")
    if entry.defended:
        code[1] = fingerprint.code(defense.network, without=[detector, detector.network])
        defense_version, options = defense.version, sorted((entry.options or {}).items())
        own = fingerprint.weights(defense, without=detector)
        calibrated_on = inputs.validation and inputs.validation.digest
        defense_hash = _digest(
            (defense_version, options) if defense_version else code[1], own, calibrated_on
        )
    key = key_of(model_hash, defense_hash, inputs, entry, protocol.digest, seed)

    ranked = protocols.load(protocols.RANKED, norm=protocol.norm)
    official = (
        dataset is not None
        and inputs.test.digest == dataset.spec.digest
        and (protocol.name, protocol.digest, seed) == (ranked.name, ranked.digest, 0)
    )
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    run = Run(
        run_id=key,
        model=entry.model_name,
        defense=entry.defense_name,
        dataset=dataset.name if dataset else "tensors",
        protocol=protocol.name,
        eps=protocol.threat_for(inputs.test.shapes[0]).eps,
        seed=seed,
        preprocess=str(entry.preprocess) if dataset else "none",
        official_n=ranked.n if official else None,
        model_hash=model_hash,
        defense_hash=defense_hash,
        images_hash=inputs.test.digest,
        protocol_hash=protocol.digest,
        protocol_settings=protocol.as_json(),
        calibration="null",
        versions=json.dumps(versions | {"python": platform.python_version()}),
        hardware=devices.describe(device),
        started=now(),
        updated=now(),
        seconds=0,
        inference_ms=0,
        skipped=inputs.test.skipped,
        flags=sorted(flags.of_images(inputs.test.entries[: inputs.n], inputs.test.formats)),
        totals=[],
    )
    known = detector.version, defense_version, weights, key, _digest(code)
    return run, Identity(*known, Probes([], [], [], []), device.type, inputs.generators)


class _Constants(TorchFunctionMode):
    """A threshold that no probe crosses still shows here, even if it was read from a file."""

    def __init__(self) -> None:
        super().__init__()
        self.found: set[float] = set()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        compares = name_of(function) in _COMPARISONS
        for value in (*args, *(kwargs or {}).values()):
            is_scalar = isinstance(value, int) or (isinstance(value, Tensor) and value.ndim == 0)
            if isinstance(value, float) or (compares and is_scalar):
                self.found.add(float(value.item() if isinstance(value, Tensor) else value))
        return function(*args, **kwargs or {})


def _numbers(record: object) -> Iterator[float]:
    if isinstance(record, dict | list):
        for value in record.values() if isinstance(record, dict) else record:
            yield from _numbers(value)
    elif isinstance(record, int | float):
        yield record


@torch.no_grad()
def probe(entry: Entry, x: Tensor, calibration: str) -> Probes:
    """Of a running entry: on some of these images, and on all of them with noise of three sizes."""
    noise = 2 * torch.rand(x.shape, generator=randomness.generator("probes")) - 1
    sizes = torch.tensor([8, 0.7, 2.5])[torch.arange(len(x)) % 3].view(-1, 1, 1, 1) / 255
    points = torch.cat([x[: (len(x) + 1) // 2], (x + (sizes * noise).to(x)).clamp(0, 1)])
    batcher, constants = MicroBatcher(x.device, len(points), quiet=True), _Constants()

    def answers(module: Adapter) -> list[float]:
        randomness.reseed(0)
        logits = []
        for attempt in batcher.attempts(points.shape):
            with attempt as part, constants:
                logits += module(points[part]).tolist()
        return [float(f"{logit:.7g}") for logit in logits]

    outputs = answers(entry.detector), answers(entry.defense) if entry.defended else []
    numbers = list(_numbers(json.loads(calibration)))
    return Probes(*outputs, numbers, sorted(value for value in constants.found if value == value))


def completed(known: Identity, entry: Entry, x: Tensor, calibration: str) -> Identity:
    """With the probes, and with the text of every module that the user's files have imported."""
    probes = probe(entry, x, calibration)
    spaces = (getattr(part.namespace, "modules", {}) for part in (entry.detector, entry.defense))
    text = [fingerprint.text(modules.values()) for modules in spaces]
    return known._replace(probes=probes, code=_digest(known.code, text))
