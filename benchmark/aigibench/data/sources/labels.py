"""What the values in a table's label column mean."""

from collections.abc import Iterable

from aigibench.data.names import FAKE, REAL, label_of
from aigibench.errors import UserError


def meanings(values: Iterable[str], fake_label: str | None, where: object) -> dict[str, int]:
    """Map each value to a class. Names speak for themselves; the rest need `fake_label`."""
    named = {value: label_of(value) for value in sorted(set(values))}
    if None not in named.values():
        return {value: label for value, label in named.items() if label is not None}
    folded = {value.casefold() for value in named}
    shown = ", ".join(map(repr, list(named)[:6]))
    if "" in folded:
        raise UserError(f"{where} has a row without a label.")
    if len(folded) > 2:
        raise UserError(f"{where} must have two classes, real and fake, but has labels {shown}.")
    if fake_label is None:
        raise UserError(
            f"{where} has the labels {shown}, which do not say which class is fake. "
            "Name it with --fake-label."
        )
    if len(folded) == 2 and fake_label.casefold() not in folded:
        raise UserError(f"--fake-label is {fake_label!r}, but {where} has the labels {shown}.")
    return {v: FAKE if v.casefold() == fake_label.casefold() else REAL for v in named}
