"""Hash a module's weights, settings and code, with whatever that code refers to."""

import dis
import hashlib
import importlib
import sys
import sysconfig
import types
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Their code is known by name; a run records their versions.
_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {
    *("aigibench", "torch", "torchvision", "timm", "transformers", "diffusers"),
    *("numpy", "scipy", "PIL", "cv2"),
}
_INSTALLED = tuple({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})
_BOOKKEEPING = vars(nn.Module()).keys() - {"_forward_hooks", "_forward_pre_hooks"}


def _is_library(module: str | None) -> bool:
    return (module or "builtins").partition(".")[0] in _LIBRARIES


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)


class _Hasher:
    def __init__(self, known: Iterable[object]) -> None:
        self.hash = hashlib.sha256()
        self.seen = {id(thing): (i, thing) for i, thing in enumerate(known)}

    def say(self, *words: object) -> None:
        self.hash.update(repr(words).encode())

    def add(self, thing: Any) -> None:
        if isinstance(thing, str | bytes | int | float | complex | None | torch.dtype):
            return self.say(thing)
        if isinstance(thing, torch.device):
            return None
        if isinstance(thing, tuple):
            return self.sequence(thing)
        if id(thing) in self.seen:
            return self.say("again", self.seen[id(thing)][0])
        self.seen[id(thing)] = len(self.seen), thing
        if isinstance(thing, Tensor):
            dense = thing.detach().cpu().to_dense().contiguous()
            self.say(thing.dtype, tuple(thing.shape))
            self.hash.update(dense.reshape(-1).view(torch.uint8).numpy().data)
        elif isinstance(thing, np.ndarray):
            self.add((str(thing.dtype), thing.shape))
            self.add(thing.tolist() if thing.dtype.hasobject else thing.tobytes())
        elif isinstance(thing, list):
            self.sequence(thing)
        elif isinstance(thing, set | frozenset):
            self.sequence(sorted(thing, key=repr))
        elif isinstance(thing, Mapping):
            self.sequence(list(thing.items()))
        elif isinstance(thing, nn.Module):
            self.module(thing)
        elif isinstance(thing, type):
            self.class_(thing)
        elif isinstance(thing, types.FunctionType):
            self.function(thing)
        elif isinstance(thing, types.MethodType):
            self.add((thing.__func__, thing.__self__))
        elif isinstance(thing, property):
            self.add(thing.fget)
        elif isinstance(thing, staticmethod | classmethod):
            self.add(thing.__func__)
        elif isinstance(thing, types.ModuleType | types.BuiltinFunctionType):
            self.say(thing.__name__)
        else:
            self.other(thing)
        return None

    def sequence(self, items: Any) -> None:
        self.say(len(items))
        for item in items:
            self.add(item)

    def module(self, module: nn.Module) -> None:
        if isinstance(module, torch.jit.ScriptModule):
            self.add((module.state_dict(), str(getattr(module, "inlined_graph", ""))))
            return
        self.add(type(module))
        for name, value in sorted(vars(module).items()):
            if name in ("_parameters", "_buffers", "_modules"):
                self.add(list(value.items()))
            elif name not in _BOOKKEEPING:
                # The keys of hooks count up through the process.
                self.add((name, list(value.values()) if name.endswith("_hooks") else value))

    def source(self, thing: type | types.FunctionType) -> bool:
        """Hash the text that defined `thing`, where that is sure to be the code that runs."""
        module = thing.__module__ or ""
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        if module.startswith("aigibench_file_"):  # the name holds the text's hash
            self.say(module)
        elif module.startswith("aigibench_zoo.") or file.startswith(_INSTALLED):
            self.hash.update(Path(file).read_bytes())
        else:
            return False
        return True

    def class_(self, cls: type) -> None:
        self.say(cls.__qualname__)
        if _is_library(cls.__module__) or issubclass(cls, tuple):
            return
        self.source(cls)
        self.add(cls.__bases__)
        for name, value in sorted(vars(cls).items()):
            if isinstance(value, types.FunctionType) or not name.startswith(("__", "_abc")):
                self.add((name, value))

    def function(self, function: types.FunctionType) -> None:
        self.say(function.__qualname__)
        if _is_library(function.__module__):
            return
        cells = [
            cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()
        ]
        self.add((function.__defaults__, function.__kwdefaults__, cells))
        code = list(_code_objects(function.__code__))
        if not self.source(function):
            for part in code:
                constants = [c for c in part.co_consts if not isinstance(c, types.CodeType)]
                self.add((part.co_code, part.co_names, constants))
        if function.__code__.co_filename.startswith(_INSTALLED) and not (
            function.__module__ or ""
        ).startswith("aigibench_zoo."):
            return  # another package: its file stands for it
        names = sorted({name for part in code for name in part.co_names})
        self.namespace(function.__globals__, names, set())
        for step in (step for part in code for step in dis.get_instructions(part)):
            if step.opname == "IMPORT_NAME" and step.argval and not _is_library(step.argval):
                try:
                    imported = importlib.import_module(step.argval)
                except ImportError:
                    continue
                self.namespace({step.argval: imported}, [step.argval, *names], set())

    def namespace(self, values: Mapping[str, Any], names: list[str], visited: set[str]) -> None:
        """The values that code using `names` can reach, also through the user's own modules."""
        for name in names:
            if name in values and not name.startswith("__"):
                self.add((name, value := values[name]))
                own = isinstance(value, types.ModuleType) and not _is_library(value.__name__)
                if own and value.__name__ not in visited:
                    visited.add(value.__name__)
                    self.namespace(vars(value), names, visited)

    def other(self, thing: object) -> None:
        try:
            reduced = thing.__reduce_ex__(4)
        except Exception:
            # Locks and open files hold no settings. Anything else is opaque, so never reused.
            self.say(type(thing).__qualname__, _is_library(type(thing).__module__) or uuid.uuid4())
            return
        self.add(type(thing))
        self.add(
            reduced
            if isinstance(reduced, str)
            else tuple(list(part) if isinstance(part, Iterator) else part for part in reduced)
        )


def fingerprint(thing: object, known: Iterable[object] = ()) -> str:
    """`known` objects are hashed elsewhere, and count only as references here."""
    hasher = _Hasher(known)
    hasher.add(thing)
    return hasher.hash.hexdigest()[:16]
