"""Open a PyTorch file with `weights_only`, although it holds other objects beside its weights.

Each class or function that the file names and torch does not allow gets an inert stand-in, so none
is imported or called.
"""

import pickletools
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch._weights_only_unpickler import _get_allowed_globals


class _Record:
    """An empty mapping, which takes both the attributes and the items of the real object."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _Ignored:
    """For NumPy's objects, whose state is no mapping."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _named_in(path: Path) -> set[str]:
    if zipfile.is_zipfile(path):
        return set(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    with path.open("rb") as file:  # the old format: three pickles of header, and then the content
        steps = [step for _ in range(4) for step in pickletools.genops(file)]
    named = {str(name).replace(" ", ".") for code, name, _ in steps if code.name == "GLOBAL"}
    named = {name.replace("__builtin__.", "builtins.") for name in named}
    return named - _get_allowed_globals().keys()


def load(path: Path) -> Any:
    stand_ins: list[Any] = [
        (_Ignored if name.startswith("numpy") else _Record, name) for name in _named_in(path)
    ]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True)
