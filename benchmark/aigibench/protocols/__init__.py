"""Protocols: the threat model and every attack's settings, read from a TOML file and hashed."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PositiveInt, create_model

from aigibench import columns, names
from aigibench.attacks import registry
from aigibench.attacks.base import Attack, Eps, Settings
from aigibench.errors import read_toml, validated
from aigibench.threat_model import ThreatModel, parse_eps

RANKED = "standard"


class Protocol(Settings):
    """`load` adds a field for each attack's table."""

    name: str
    description: str
    version: PositiveInt
    n: PositiveInt
    attacks: Annotated[tuple[str, ...], AfterValidator(columns.parse)]
    eps: Eps
    draws: PositiveInt

    @property
    def threat(self) -> ThreatModel:
        return ThreatModel(self.eps)

    def settings(self, attack: Attack | str) -> Any:
        if isinstance(attack, str):
            return getattr(self, attack)
        return None if attack.settings is Settings else getattr(self, attack.table or attack.name)

    def as_json(self) -> str:
        """Only what its files name, so that a new attack or a new default changes no protocol."""
        return self.model_dump_json(exclude_unset=True)

    @property
    def digest(self) -> str:
        """Leaves out `n` and `attacks`: more of either extends a run, and changes no verdict."""
        return digest_of(self.model_dump(exclude_unset=True))


def digest_of(settings: dict[str, Any]) -> str:
    named = {k: v for k, v in settings.items() if k not in ("name", "description", "n", "attacks")}
    return hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()[:16]


@cache
def _schema() -> type[Protocol]:
    tables: dict[str, Any] = {
        table: (kind, Field(default_factory=kind))
        for attack in registry.ATTACKS.values()
        for table, kind in {
            attack.table or attack.name: attack.settings,
            **attack.other_tables,
        }.items()
        if kind is not Settings
    }
    order = [key for key in read_toml(names.find("protocol", RANKED)) if key in tables]
    tables = {key: tables[key] for key in (*order, *tables)}
    return create_model("Protocol", __base__=Protocol, **tables)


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
    protocol = validated(_schema(), fields | {"name": Path(spec).name}, path)
    return protocol if eps is None else protocol.model_copy(update={"eps": parse_eps(eps)})
