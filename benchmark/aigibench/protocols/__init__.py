"""Protocols: the threat model and every attack's settings, read from a TOML file and hashed."""

import hashlib
import json
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt, create_model

from aigibench import columns, names, threat_model
from aigibench.attacks import registry
from aigibench.attacks.base import Attack, Settings
from aigibench.errors import UserError, read_toml, validated
from aigibench.threat_model import ThreatModel, parse_eps

RANKED = "standard"
_L2_BUDGET = {"eps": 0.5, "eps_side": 32}


class Protocol(Settings):
    """`load` adds a field for each attack's table."""

    name: str
    description: str
    version: PositiveInt
    n: PositiveInt
    attacks: Annotated[tuple[str, ...], AfterValidator(columns.parse)]
    norm: Literal["linf", "l2"] = "linf"
    eps: float
    # If set, `eps` is for squares of this side, and grows with the square root of the pixels.
    eps_side: PositiveInt | None = None
    classes: Literal["both", "fake"] = "both"  # that are attacked
    draws: PositiveInt

    def threat_for(self, shape: Sequence[int]) -> ThreatModel:
        """For images whose shape ends in this height and width."""
        pixels = shape[-2] * shape[-1]
        growth = math.sqrt(pixels) / self.eps_side if self.eps_side else 1
        return threat_model.of(self.norm, self.eps * growth, 3 * pixels)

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


def load(
    spec: str | Path,
    eps: str | float | None = None,
    norm: str | None = None,
    classes: str | None = None,
    queries: int | None = None,
) -> Protocol:
    """A named protocol or a file. Either takes what it leaves out from `standard`."""
    if norm not in (None, *threat_model.NORMS) or classes not in (None, "both", "fake"):
        raise UserError("--norm is linf or l2, and --classes is both or fake.")
    path = Path(spec) if Path(spec).suffix == ".toml" else names.find("protocol", str(spec))
    own, usual = read_toml(path), read_toml(names.find("protocol", RANKED))
    if norm and norm != own.get("norm", "linf"):  # its budget is of the other norm
        own = {k: v for k, v in own.items() if k not in _L2_BUDGET} | {"norm": norm}
    if eps is not None:
        own = {k: v for k, v in own.items() if k != "eps_side"} | {"eps": eps}
    if own.get("norm") == "l2" and "eps" not in own:
        own |= _L2_BUDGET
    own |= {"classes": classes} if classes else {}
    own |= {} if queries is None else {"queries": {"queries": queries}}
    # A default is left unnamed, so that naming it gives the same protocol.
    own = {k: v for k, v in own.items() if (k, v) not in (("norm", "linf"), ("classes", "both"))}
    fields = _merged(usual, own) | {"name": Path(spec).name}
    fields["eps"] = parse_eps(fields["eps"], fields.get("norm", "linf"))
    return validated(_schema(), fields, path)
