"""What a run is of, and whether a stored run is of the same thing.

Names and hashes cannot see everything that a module depends on. So each run also keeps its
modules' answers for a few probe images, and is only reused while they stay the same.
"""

import hashlib
import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from filelock import FileLock

from aigibench import files
from aigibench.errors import blaming
from aigibench.results import damage

# Of a typical value. Other hardware rounds a logit by about a tenth of this.
TOLERANCE = 1e-4


def _typical(values: Sequence[float]) -> float:
    return fmean([abs(value) for value in values if math.isfinite(value)] or [0])


def _close(
    ours: Sequence[float], theirs: Sequence[float], relative: float, absolute: float
) -> bool:
    return len(ours) == len(theirs) and all(
        math.isclose(a, b, rel_tol=relative, abs_tol=absolute) or (a != a and b != b)
        for a, b in zip(ours, theirs, strict=True)
    )


class Probes(NamedTuple):
    detector: list[float]  # its logits
    defense: list[float]
    calibration: list[float]  # the numbers that `calibrate` returned
    constants: list[float]  # those that the modules computed with, wherever they came from

    def moved(self, other: "Probes", tolerance: float = TOLERANCE) -> str | None:
        """`detector` or `defense`, if its answers differ."""
        for part, ours, theirs in zip(self._fields[:2], self, other, strict=False):
            if not _close(ours, theirs, tolerance, tolerance * _typical(ours)):
                return part
        # A threshold on a probability magnifies the rounding of a logit.
        return (
            None if _close(self.calibration, other.calibration, 100 * tolerance, 0) else "defense"
        )


class Identity(NamedTuple):
    model: str  # NAME@VERSION, or "" for code that has neither
    defense: str
    weights: str  # the sha256 of the detector's tensors
    key: str  # of all that, the options, the input rule, the images, the protocol and the seed
    code: str  # a hash that only matters to reuse
    probes: Probes
    device: str  # the kind that the probes ran on
    generators: str = ""  # a hash of the names that the rows give them
    name: str = ""  # given with --name
    created: float = 0
    # For rows whose weights or images others may lack: see `submission.generated`.
    generated: dict[str, Any] | None = None

    def is_published_as(self, other: "Identity") -> bool:
        return self.key == other.key and not self.probes.moved(other.probes)

    def can_reuse(self, other: "Identity") -> bool:
        constants = _close(self.probes.constants, other.probes.constants, 1e-3, 0)
        return (
            self.is_published_as(other)
            and constants
            and (self.code, self.generators) == (other.code, other.generators)
        )

    def ids(self) -> Iterator[str]:
        """The first is the same on every machine, unless a probe rounds the other way."""
        outputs = self.probes.detector, self.probes.defense
        rough = [[f"{round(20 * v / (_typical(o) or 1), 0) + 0:g}" for v in o] for o in outputs]
        for repeat in range(2**63):
            yield hashlib.sha256(repr((self.key, self.code, rough, repeat)).encode()).hexdigest()[
                :16
            ]


def path_of(folder: Path, run_id: str) -> Path:
    return folder / "identities" / f"{run_id}.json"


def _parse(path: Path) -> Identity:
    with blaming(f"{path} is damaged", damage.Damaged):
        fields = json.loads(path.read_bytes())
        return Identity(**fields | {"probes": Probes(**fields["probes"])})


def read(folder: Path, run_id: str) -> Identity | None:
    """Runs of version 0.2 have none."""
    return _parse(path) if (path := path_of(folder, run_id)).exists() else None


def stored(folder: Path) -> dict[str, Identity]:
    found = damage.readable(sorted(folder.glob("identities/[!.]*.json")), _parse)
    return {path.stem: identity for path, identity in found.items()}


def write(folder: Path, run_id: str, identity: Identity) -> None:
    fields = identity._asdict() | {"probes": identity.probes._asdict()}
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    files.write_text(path_of(folder, run_id), f"{{\n{lines}\n}}\n")


def resolve(
    folder: Path, identity: Identity, name: str | None, *, fresh: bool, claim: bool
) -> tuple[str, str]:
    """The run's id and name: those of the latest stored run that can be reused, or else a published
    run's id, or else a new one. With `claim`, the id is recorded, so that shards agree on it."""
    with blaming(f"Cannot write results to {folder}"):
        if claim:
            path_of(folder, "").parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path_of(folder, "").with_name(".lock")) if claim else nullcontext():
            known = stored(folder)
            same = [run_id for run_id in known if identity.can_reuse(known[run_id]) and not fresh]
            if run_id := max(same, key=lambda run_id: known[run_id].created, default=None):
                record = known[run_id]
            else:
                published = {} if fresh else stored(files.PUBLISHED)
                twins = (
                    i
                    for i in published
                    if identity.is_published_as(published[i]) and i not in known
                )
                unused = (
                    i
                    for i in identity.ids()
                    if i not in known and not (folder / "images" / i).exists()
                )
                run_id, record = (
                    next(twins, None) or next(unused),
                    identity._replace(created=time.time()),
                )
            record = record if name is None else record._replace(name=name)
            if claim and (run_id not in known or name is not None):
                write(folder, run_id, record)
    return run_id, record.name
