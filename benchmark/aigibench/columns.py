"""The columns of a result, and which of them decide the ranking.

Each attack's file declares its column. The declarations are read here as text, so that commands
which only list or query results never import torch.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from aigibench import files, names
from aigibench.errors import UserError, read_toml, unknown

CLEAN, ADAPTIVE, WORST_CASE, BEST_KNOWN = "clean", "adaptive", "worst_case", "best_known"
LONGER = "longer"  # the rows of a trial, which count towards best known only
RAW = "-raw"  # ends the name of a column that another one projects into the ball
CHALLENGE = "challenge-"  # and a hash of the images
# What `worst_case` takes the worst of, in the order that breaks images soonest.
RANKING = (CLEAN, ADAPTIVE, "pgd")
# What TRIM's paper averages, less StealthDiffusion.
PAPER_MEAN = ("pgd", "cw", "aa", "fab", "square")
# Each takes a level from 1 to 100.
DEGRADATIONS = "jpeg", "webp", "blur", "scale", "crop", "noise", "social"
SMALLEST = "smallest"


class Column(NamedTuple):
    """The part of an `Attack` that is written as literals."""

    file: Path
    name: str
    summary: str
    knows: str
    place: int = 100
    keeps_scores: bool = False


def _declared_in(path: Path) -> Iterator[Column]:
    for node in names.syntax(path):
        if isinstance(call := getattr(node, "value", None), ast.Call):
            given = {k.arg: k.value for k in call.keywords if k.arg in Column._fields}
            if ast.unparse(call.func) == "Attack" and "summary" in given:
                yield Column(path, **{str(k): ast.literal_eval(v) for k, v in given.items()})


_FILES = *files.ATTACKS.glob("[!_.]*.py"), *files.ATTACKS.glob("*/__init__.py")
_FOUND = (column for path in _FILES for column in _declared_in(path))
_KNOWLEDGE = "public", "detector", "defense"
DECLARED = {
    c.name: c
    for c in sorted(
        _FOUND, key=lambda c: (c.name != CLEAN, _KNOWLEDGE.index(c.knows), c.place, c.name)
    )
}
ALL = (*DECLARED, WORST_CASE)
REPLAYED = tuple(name for name, c in DECLARED.items() if c.knows == "detector" and name != CLEAN)
# The attackers who lack the weights, from the one who needs least.
LADDER = tuple(name for name, c in DECLARED.items() if c.knows == "public")
DEFAULT = (CLEAN, *read_toml(names.find("protocol", "standard"))["attacks"])


def degraded(name: str) -> tuple[str, str, int] | None:
    """For a column such as `pgd+jpeg-75`: whose images, which degradation, and how much."""
    match = re.fullmatch(r"([\w-]+)\+(\w+)-([1-9][0-9]{0,2})", name)
    if match and match[1] in ALL[:-1] and match[2] in DEGRADATIONS and int(match[3]) <= 100:
        return match[1], match[2], int(match[3])
    return None


def keeps_scores(name: str) -> bool:
    """Whether the column's scores say how well the images are ranked. Those of an attack that stops
    at the boundary do not."""
    column = DECLARED.get(parts[0] if (parts := degraded(name)) else name)
    return column is not None and column.keeps_scores


def ordered(names: Iterable[str]) -> tuple[str, ...]:
    """Those of `names` that are columns, in their usual order."""
    present = set(names)
    changed = sorted((parts, name) for name in present if (parts := degraded(name)))
    plain = (name for name in (*ALL, BEST_KNOWN) if name in present)
    return *plain, *(name for _, name in changed)


def parse(attacks: str | Iterable[str]) -> tuple[str, ...]:
    """The requested columns. `clean` is always among them, and `sdiff` brings `sdiff-raw`."""
    listed = attacks.split(",") if isinstance(attacks, str) else attacks
    wanted = [name.strip() for name in listed if name.strip()]
    if not wanted:
        raise UserError(f"Name at least one attack: {', '.join(ALL)}.")
    for name in wanted:
        if "+" in name and not degraded(name):
            raise UserError(
                f"Cannot degrade as {name!r}. Write ATTACK+KIND-LEVEL, as in clean+jpeg-75. "
                f"The kinds are {', '.join(DEGRADATIONS)}, with levels from 1 to 100."
            )
        if "+" not in name and name not in ALL:
            raise unknown("attack", name, ALL)
    return ordered([CLEAN, *wanted, *(name + RAW for name in wanted if name in DECLARED)])
