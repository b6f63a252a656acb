"""Find the function that builds a detector or a defense, in the zoo or in the user's file."""

import hashlib
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aigibench import names
from aigibench.errors import UserError, blaming, imported, unknown


def is_file(spec: str) -> bool:
    return ".py:" in spec or spec.endswith(".py")


def zoo_module(kind: str, name: str) -> types.ModuleType:
    path = names.find(kind, name)
    return imported(f"aigibench_zoo.{path.parent.name}.{path.stem}")


def from_file(spec: str) -> Callable[..., Any]:
    """Run `FILE.py` afresh and return its `FACTORY`. The file may import its neighbours."""
    file, _, factory = spec.rpartition(":")
    if not file.endswith(".py"):
        raise UserError(f"Name the function that builds the module, as in {spec}:build.")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"{file} does not exist.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    source = path.read_bytes()
    module = types.ModuleType(f"aigibench_file_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    with blaming(f"Cannot load {file}"):
        # Not `import`: cached bytecode can hide an edit made within the same second.
        exec(compile(source, path, "exec"), vars(module))
    if not callable(getattr(module, factory, None)):
        own = [
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        raise unknown(f"function in {file}:", factory, own)
    return getattr(module, factory)


def display_name(spec: str) -> str:
    """A file's folder is left out: results are shared, and paths are private."""
    return Path(spec).name if is_file(spec) else spec
