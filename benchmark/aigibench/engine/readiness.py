"""Bring an entry to the point where it can be judged."""

import json
from typing import NamedTuple

from torch import Tensor

from aigibench.data.selection import Selection
from aigibench.engine.contract import Subject
from aigibench.entries import defenses
from aigibench.entries.entry import Entry


class Checked(NamedTuple):
    detector: Subject
    defense: Subject  # the same object as `detector` if there is no defense
    calibration: str  # JSON


def check(entry: Entry, probe: Tensor, validation: Selection | None) -> Checked:
    """Check the detector, calibrate the defense on it, and check the defense."""
    detector = Subject(entry.detector, probe, f"The model {entry.detector.name}")
    if entry.defense is entry.detector:
        return Checked(detector, detector, "null")
    record = None
    if validation is not None:
        record = defenses.calibrate(entry.defense, validation, probe.device)
        entry.defense.to(probe.device).eval()
    defense = Subject(entry.defense, probe, f"The defense {entry.defense_name}")
    return Checked(detector, defense, json.dumps(record, default=str))
