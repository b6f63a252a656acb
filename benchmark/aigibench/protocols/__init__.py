"""Protocols: the budget of every attack, read from a TOML file and hashed."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, PositiveInt

from aigibench import columns, names
from aigibench.errors import read_toml, validated
from aigibench.protocols import settings as s
from aigibench.protocols.stealth import Stealth

RANKED = "standard"


class Protocol(s.Settings):
    name: str
    description: str
    version: PositiveInt
    n: PositiveInt
    attacks: Annotated[tuple[str, ...], AfterValidator(columns.parse)] = columns.DEFAULT
    eps: s.Eps
    draws: PositiveInt
    pgd: s.Pgd
    adapt1: s.SmallPgd
    cw: s.CarliniWagner
    adapt2: s.CarliniWagner
    apgd: s.Steps
    fab: s.Steps
    square: s.Square
    paths: s.Paths
    w10: s.Spatial
    sdiff: Stealth

    @property
    def digest(self) -> str:
        """Leaves out `n` and `attacks`: more of either extends a run, and changes no verdict."""
        settings = self.model_dump(exclude={"name", "description", "n", "attacks"})
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    tables = {
        key: _merged(base[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | changes | tables


def load(spec: str | Path, eps: str | float | None = None) -> Protocol:
    """A named protocol or a file. Either takes what it leaves out from `standard`."""
    path = Path(spec) if Path(spec).suffix == ".toml" else names.find("protocol", str(spec))
    fields = _merged(read_toml(names.find("protocol", RANKED)), read_toml(path))
    protocol = validated(Protocol, fields | {"name": Path(spec).name}, path)
    return protocol if eps is None else protocol.model_copy(update={"eps": s.parse_eps(eps)})
