"""Find the function that builds a detector or a defense, in the zoo or in the user's file."""

import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aigibench import files, names
from aigibench.entries.namespaces import Namespace
from aigibench.errors import UserError, blaming, imported, unknown

_MODULE = "aigibench_file"


def is_file(spec: str) -> bool:
    return ".py:" in spec or spec.endswith(".py")


def zoo_module(kind: str, name: str) -> types.ModuleType:
    path = names.find(kind, name)
    return imported(f"aigibench_zoo.{path.parent.name}.{path.stem}")


def versioned(kind: str, name: str) -> str:
    """`NAME@VERSION`. A file of the zoo raises its `VERSION` whenever its answers change."""
    return f"{name}@{getattr(zoo_module(kind, name), 'VERSION', 1)}"


def from_file(spec: str) -> tuple[Callable[..., Any], Namespace]:
    """Run `FILE.py` afresh. Returns its `FACTORY`, and the namespace in which to call it."""
    file, _, factory = spec.rpartition(":")
    if not file.endswith(".py"):
        raise UserError(f"Name the function that builds the module, as in {spec}:build.")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"{file} does not exist.")
    module, namespace = types.ModuleType(_MODULE), Namespace(path.parent)
    module.__file__ = str(path)
    with blaming(f"Cannot load {file}"), namespace:
        sys.modules[_MODULE] = module
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    if not callable(getattr(module, factory, None)):
        own = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", "") == _MODULE
        ]
        raise unknown(f"function in {file}:", factory, own)
    return getattr(module, factory), namespace


def display_name(spec: str) -> str:
    """Folders are left out: results are shared, and paths are private."""
    is_path = is_file(spec) or not spec.startswith("hf:")
    return files.readable(Path(os.path.abspath(spec)).name) if is_path else spec  # noqa: PTH100
