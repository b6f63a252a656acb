"""Probes that guard a published row where its weights or its images are not at hand.

The row's detector is given generated weights, and its defense is calibrated on synthetic images.
"""

import math
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aigibench.adapter.survey import synthetic
from aigibench.data.tensors import from_tensors
from aigibench.engine import identity
from aigibench.entries import cards, checkpoints, defenses, zoo
from aigibench.entries.entry import Entry
from aigibench.entries.models import load_model
from aigibench.randomness import seeded
from aigibench.results.identity import Probes

# Untrained networks magnify rounding more than trained ones.
TOLERANCE = 1e-3


def _weights(name: str, like: Tensor) -> Tensor:
    """From its name alone, and of a size that lets a signal through a deep network."""
    uniform = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, like.shape)
    if like.ndim > 1:
        return torch.tensor(uniform * math.sqrt(4 / like[0].numel()))
    return torch.tensor(1 + uniform / 2 if name.endswith(("weight", "var")) else uniform / 10)


def probes(architecture: str, blueprint: cards.Blueprint, arguments: dict[str, Any]) -> Probes:
    """`arguments` are those of the row's origin."""
    with seeded(0):
        detector = zoo.build(architecture, blueprint, architecture)
    state = checkpoints.own_state(detector.network)
    detector.network.load_state_dict({k: _weights(k, t) for k, t in state.items()}, strict=False)
    defense = arguments["defense"]
    detector.defense = defense * defenses.is_trained(defense)
    entry, shape = (
        Entry(detector, defense, arguments.get("options")),
        (blueprint.preprocess.crop or 64,) * 2,
    )
    validation = from_tensors(synthetic(range(8, 24), shape), torch.arange(16) % 2)
    cpu = torch.device("cpu")
    with entry.running(cpu, shape, validation if entry.needs_calibration else None) as calibration:
        return identity.probe(entry, synthetic(range(24, 26), shape), calibration)._replace(
            constants=[]
        )


def record(arguments: dict[str, Any]) -> dict[str, Any] | None:
    """What `moved` needs. A Hub classifier has no code in the zoo, and so no such record."""
    detector = load_model(arguments["model"])
    architecture, blueprint = detector.architecture, detector.blueprint
    if not blueprint:
        return None
    found = probes(architecture, blueprint, arguments)._asdict()
    return {"blueprint": blueprint.model_dump(exclude_defaults=True), "probes": found}


def moved(stored: dict[str, Any], architecture: str, arguments: dict[str, Any]) -> str | None:
    found = probes(architecture, cards.Blueprint(**stored["blueprint"]), arguments)
    return Probes(**stored["probes"]).moved(found, TOLERANCE)
