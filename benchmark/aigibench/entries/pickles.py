"""Open a PyTorch file without running its code, although it holds other objects beside its weights.

Each other class or function that the file names gets an inert stand-in, so none is imported or
called.
"""

import os
import pickle
import struct
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

_STORAGES = {
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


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


def _stand_in(name: str) -> type:
    return _Ignored if name.startswith("numpy") else _Record


def _view(storage: Tensor, offset: int, shape: Any, strides: Any, *_: object) -> Tensor:
    return storage.as_strided(shape, strides, offset)  # which refuses to leave the storage


class _OldFormat(pickle.Unpickler):
    """The format before PyTorch 1.6, which torch itself opens only by running its code.

    It is three pickles of header, the content, the keys of its storages, and then their bytes.
    """

    def __init__(self, file: IO[bytes], storages: dict[str, Tensor]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages = storages
        self.room = os.fstat(file.fileno()).st_size

    def find_class(self, module: str, name: str) -> Any:
        known = _STORAGES | {
            "collections.OrderedDict": OrderedDict,
            "__builtin__.set": set,
            "torch._utils._rebuild_tensor_v2": _view,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        return known.get(f"{module}.{name}") or _stand_in(module)

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":
            return saved[1]
        _, dtype, key, _, count, part = saved
        if key not in self.storages:
            self.room -= count * dtype.itemsize
            if part or self.room < 0:
                raise pickle.UnpicklingError("a storage is not in the file")
            self.storages[key] = torch.zeros(count, dtype=dtype)
        return self.storages[key]


def _load_old_format(file: IO[bytes]) -> Any:
    storages: dict[str, Tensor] = {}
    *_, content, keys = (_OldFormat(file, storages).load() for _ in range(5))
    for key in keys:
        (count,), storage = struct.unpack("<q", file.read(8)), storages.pop(key)
        values = file.read(storage.nbytes)
        if (count, len(values)) != (len(storage), storage.nbytes):
            raise pickle.UnpicklingError("a storage is cut off")
        storage.view(torch.uint8).numpy()[:] = memoryview(values)
    if storages:
        raise pickle.UnpicklingError("a storage is not in the file")
    return content


def load(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            return _load_old_format(file)
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins: list[Any] = [(_stand_in(name), name) for name in names]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True)
