"""The columns of a result, and which of them decide the ranking."""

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
ALL = (CLEAN, *REPLAYED, ADAPTIVE, WORST_CASE)
# What `worst_case` takes the worst of, in the order that breaks images soonest.
RANKING = (CLEAN, ADAPTIVE, "pgd", "adapt1", "aa")
# What TRIM's paper averages, less StealthDiffusion.
PAPER_MEAN = ("pgd", "cw", "aa", "fab", "square")


def parse(attacks: str | Iterable[str] | None) -> tuple[str, ...]:
    """The requested columns in their usual order. `clean` is always among them."""
    if attacks is None:
        return ALL
    listed = attacks.split(",") if isinstance(attacks, str) else attacks
    wanted = [name.strip() for name in listed if name.strip()]
    if not wanted:
        raise UserError(f"Name at least one attack: {', '.join(ALL)}.")
    for name in wanted:
        if name not in ALL:
            raise unknown("attack", name, ALL)
    return tuple(name for name in ALL if name == CLEAN or name in wanted)
