"""The columns of a result, and which of them decide the ranking."""

import re
from collections.abc import Iterable

from aigibench.errors import UserError, unknown

CLEAN, ADAPTIVE, WORST_CASE, BEST_KNOWN = "clean", "adaptive", "worst_case", "best_known"

REPLAYED = {
    "pgd": "PGD",
    "cw": "C&W L2, confident",
    "aa": "AutoAttack",
    "fab": "FAB",
    "square": "Square",
    "adapt1": "PGD, small budget",
    "adapt2": "C&W L2, minimal",
}
# Also replayed, but only on request: they need a model of their own.
DIFFUSION = {
    "sdiff": "StealthDiffusion, projected into the ball",
    "sdiff-raw": "StealthDiffusion as it comes, with no limit on the change",
    "sdiff-vae": "its latent search through the autoencoder alone, projected",
    "sdiff-vae-raw": "the same with no limit on the change",
}
RAW = "-raw"
CHALLENGE = "challenge-"  # and a hash of the images
ZOU = {
    "apgd": "APGD on the margin",
    "w10": "the worst of 10 rotations and shifts",
    "apgd-w10": "either of those, or APGD around the worst rotation and shift",
}
DEFAULT = (CLEAN, *REPLAYED, ADAPTIVE, WORST_CASE)
ALL = (CLEAN, *REPLAYED, *DIFFUSION, *ZOU, ADAPTIVE, WORST_CASE)
# What `worst_case` takes the worst of, in the order that breaks images soonest.
RANKING = (CLEAN, ADAPTIVE, "pgd", "adapt1", "aa")
# What TRIM's paper averages, less StealthDiffusion.
PAPER_MEAN = ("pgd", "cw", "aa", "fab", "square")
# The most that each degradation takes: JPEG's quality, and a blur's sigma in pixels.
DEGRADATIONS = {"jpeg": 100, "blur": 100}


def degraded(name: str) -> tuple[str, str, int] | None:
    """For a column such as `pgd+jpeg-75`: whose images, which degradation, and how much."""
    match = re.fullmatch(r"([\w-]+)\+(\w+)-([1-9][0-9]{0,2})", name)
    if match and match[1] in ALL[:-1] and int(match[3]) <= DEGRADATIONS.get(match[2], 0):
        return match[1], match[2], int(match[3])
    return None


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
                f"Cannot degrade as {name!r}. Write ATTACK+jpeg-QUALITY or ATTACK+blur-SIGMA, "
                "with a whole number from 1 to 100."
            )
        if "+" not in name and name not in ALL:
            raise unknown("attack", name, ALL)
    return ordered([CLEAN, *wanted, *(name + RAW for name in wanted if name in DIFFUSION)])
