"""Protocols: the budget of every attack, read from a TOML file and hashed."""

import hashlib
import json
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, NonNegativeFloat, PositiveFloat, PositiveInt

from aigibench import names
from aigibench.errors import UserError, read_toml, validated

RANKED = "standard"


def parse_eps(value: object) -> float:
    """A budget on the [0,1] scale, from a number or a fraction such as `8/255`."""
    levels, slash, of = str(value).partition("/")
    try:
        eps = float(levels) / float(of if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise UserError(
            f"eps must be a number or a fraction such as 8/255, not {value!r}."
        ) from None
    if eps >= 1 and not slash:
        raise UserError(
            f"eps is on the [0,1] scale, so {eps:g} is no limit. Did you mean {eps:g}/255?"
        )
    if not 0 <= eps <= 1:
        raise UserError(f"eps must be between 0 and 255/255, not {value}.")
    return eps


Eps = Annotated[float, BeforeValidator(parse_eps)]


class Settings(BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class Steps(Settings):
    steps: PositiveInt


class Pgd(Steps):
    step: PositiveFloat  # as a share of eps


class SmallPgd(Pgd):
    eps: Eps


class Paths(Pgd):
    points: PositiveInt


class CarliniWagner(Steps):
    kappa: NonNegativeFloat
    rounds: PositiveInt
    lr: PositiveFloat


class Square(Settings):
    queries: PositiveInt


class Protocol(Settings):
    name: str
    description: str
    version: PositiveInt
    n: PositiveInt
    eps: Eps
    draws: PositiveInt
    pgd: Pgd
    adapt1: SmallPgd
    cw: CarliniWagner
    adapt2: CarliniWagner
    apgd: Steps
    fab: Steps
    square: Square
    paths: Paths

    @property
    def digest(self) -> str:
        """Leaves out `n`: more images extend a run, and change no verdict."""
        settings = self.model_dump(exclude={"name", "description", "n"})
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def load(spec: str | Path, eps: str | float | None = None) -> Protocol:
    """A named protocol, or a file, which takes what it leaves out from `standard`."""
    path = Path(spec)
    if path.suffix == ".toml":
        fields, name = read_toml(names.find("protocol", RANKED)), path.name
    else:
        fields, name, path = {}, str(spec), names.find("protocol", str(spec))
    for key, value in read_toml(path).items():
        both_tables = isinstance(value, dict) and isinstance(fields.get(key), dict)
        fields[key] = fields[key] | value if both_tables else value
    protocol = validated(Protocol, fields | {"name": name}, path)
    return protocol if eps is None else protocol.model_copy(update={"eps": parse_eps(eps)})
