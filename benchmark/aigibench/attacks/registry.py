"""From a column's name to its attack."""

from importlib import import_module

from aigibench import columns, files
from aigibench.attacks import degradations
from aigibench.attacks.base import Attack


def _declared(column: columns.Column) -> Attack:
    stem = column.file.relative_to(files.ATTACKS).parts[0].removesuffix(".py")
    members = vars(import_module(f"aigibench.attacks.{stem}")).values()
    return next(m for m in members if isinstance(m, Attack) and m.name == column.name)


ATTACKS = {name: _declared(column) for name, column in columns.DECLARED.items()}


def get(name: str) -> Attack:
    if parts := columns.degraded(name):
        return degradations.after(ATTACKS[parts[0]], *parts[1:])
    return ATTACKS[name]
