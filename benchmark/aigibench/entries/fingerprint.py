"""Hashes of a module's weights and of its code.

The code's hash only gives a second reason to start a new run, after the probes. It may change
without need, which costs time and no more, and it never decides about a published row.
"""

import ast
import functools
import hashlib
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aigibench.entries.namespaces import is_own

_PLAIN = str | bytes | int | float | None
_BOOKKEEPING = vars(nn.Module()).keys() - {"_modules", "_forward_hooks", "_forward_pre_hooks"}


def _content(value: Any) -> Iterator[Any]:
    if isinstance(value, Tensor):
        dense = (value.dequantize() if value.is_quantized else value).detach().cpu().to_dense()
        yield repr((value.dtype, tuple(value.shape))).encode()
        yield dense.contiguous().reshape(-1).view(torch.uint8).numpy().data
    elif isinstance(value, tuple | list):  # a quantised layer's weight and bias
        for part in value:
            yield from _content(part)


def weights(module: nn.Module, without: nn.Module | None = None) -> str:
    """The sha256 of its tensors, in whatever file they came."""
    theirs = {id(t) for t in without.state_dict(keep_vars=True).values()} if without else ()
    digest = hashlib.sha256()
    for value in module.state_dict(keep_vars=True).values():
        for part in _content(value) if id(value) not in theirs else ():
            digest.update(part)
    return digest.hexdigest()


def text(modules: Iterable[types.ModuleType]) -> list[str]:
    """Their source, without comments or layout."""
    paths = (Path(getattr(module, "__file__", None) or "") for module in modules)
    return sorted(ast.dump(ast.parse(p.read_bytes())) for p in paths if p.suffix == ".py")


def _parts(thing: Any) -> Iterable[Any]:
    """What a thing's behaviour depends on. A library's own code goes by its name."""
    if isinstance(thing, np.ndarray):
        return [thing.tolist() if thing.dtype.hasobject else thing.tobytes()]
    if isinstance(thing, Tensor):
        return map(bytes, _content(thing))
    if isinstance(thing, tuple | list | set | frozenset):
        return sorted(thing, key=repr) if isinstance(thing, set | frozenset) else thing
    if isinstance(thing, Mapping):
        return [*(key for key in thing if isinstance(key, str)), *thing.values()]
    if isinstance(thing, types.CodeType):
        return thing.co_code, thing.co_names, thing.co_consts
    if isinstance(thing, types.MethodType | staticmethod | functools.partial | property):
        keys = "__func__", "__self__", "func", "args", "keywords", "fget"
        return [getattr(thing, key, None) for key in keys]
    if isinstance(thing, types.ModuleType):
        settings = [v for k, v in vars(thing).items() if isinstance(v, _PLAIN) and k[:2] != "__"]
        return [*text([thing]), *settings] if is_own(thing.__name__) else []
    if isinstance(thing, types.FunctionType) and is_own(thing.__globals__.get("__name__", "")):
        named = [
            thing.__globals__.get(name) for name in thing.__code__.co_names if name[:2] != "__"
        ]
        cells = [c.cell_contents for c in thing.__closure__ or () if c != types.CellType()]
        return thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, named
    if isinstance(thing, type):
        members = [v for k, v in vars(thing).items() if callable(v) or not k.startswith("__")]
        return [*thing.__bases__, *members] if is_own(thing.__module__) else [thing.__qualname__]
    own = is_own(type(thing).__module__) or type(thing).__name__.endswith("Namespace")
    state = {k: v for k, v in getattr(thing, "__dict__", {}).items() if k not in _BOOKKEEPING}
    kept = ("_modules", "_forward_hooks", "_forward_pre_hooks", "__wrapped__", "network")
    return type(thing), {
        k: v for k, v in state.items() if own or k in kept or isinstance(v, int | float)
    }


def code(thing: object, without: Iterable[object] = ()) -> str:
    """Of a module's classes, settings and hooks, and the functions and values that they name."""
    digest, waiting = hashlib.sha256(), [thing]
    seen = {id(other): other for other in without}
    while waiting:
        if isinstance(item := waiting.pop(), _PLAIN):
            digest.update(repr(item).encode())
        elif id(item) not in seen:
            seen[id(item)] = item
            waiting += _parts(item)
    return digest.hexdigest()[:16]
