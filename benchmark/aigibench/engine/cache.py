"""Finished searches and verdicts on disk, so that none is repeated, even after a kill."""

import hashlib
import io
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from aigibench import files, randomness
from aigibench.wrappers.batch import Batch

_HEADER = struct.Struct("<16sQ")  # a key, and the size of what follows
_KEPT_SECONDS = 14 * 86400


def keys_of(purpose: str, batch: Batch, points: Tensor) -> list[bytes]:
    each = zip(batch.seeds, batch.fake.tolist(), points.contiguous().cpu().numpy(), strict=True)
    keys = []
    for seed, fake, point in each:
        digest = hashlib.sha256(repr((purpose, seed, fake)).encode())
        digest.update(point)
        keys.append(digest.digest()[:16])
    return keys


class CandidateCache:
    """Records are only appended. One that a kill cut off is dropped."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file = file or io.BytesIO()
        self._places: dict[bytes, tuple[int, int]] = {}
        end, self._end = file.seek(0, io.SEEK_END), file.seek(0)
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            key, size = _HEADER.unpack(header)
            if file.tell() + size > end:
                break
            self._places[key] = file.tell(), size
            self._end = file.seek(size, io.SEEK_CUR)
        file.truncate(self._end)

    def get(self, key: bytes) -> bytes | None:
        if key not in self._places:
            return None
        offset, size = self._places[key]
        self._file.seek(offset)
        return self._file.read(size)

    def put(self, records: dict[bytes, bytes]) -> None:
        self._file.seek(self._end)
        for key, content in records.items():
            self._places[key] = self._end + _HEADER.size, len(content)
            self._end += self._file.write(_HEADER.pack(key, len(content)) + content)
        self._file.flush()

    def get_points(self, search: str, batch: Batch) -> tuple[Tensor, Tensor]:
        """What a search found for these images, and its queries, which are -1 if it has not run."""
        points, queries = batch.x.cpu().clone(), torch.full((len(batch),), -1)
        for i, kept in enumerate(map(self.get, keys_of(search, batch, points))):
            if kept:
                queries[i] = int.from_bytes(kept[:8])
                points.numpy()[i] = np.frombuffer(kept, np.float32, offset=8).reshape(
                    points.shape[1:]
                )
        return points.to(batch.x.device), queries

    def put_points(self, search: str, batch: Batch, points: Tensor) -> None:
        each = keys_of(search, batch, batch.x), batch.queries.tolist(), points.cpu().numpy()
        self.put(
            {key: n.to_bytes(8) + point.tobytes() for key, n, point in zip(*each, strict=True)}
        )

    def clear(self) -> None:
        self._places, self._end = {}, self._file.truncate(0)


@contextmanager
def resumable(*owner: str) -> Iterator[CandidateCache]:
    """In the user's cache until the work is done. It is in memory if that cannot be written, or
    if another process is doing the same work."""
    folder, file = files.cache() / "unfinished", None
    path = folder / f"{randomness.derive(*owner):016x}"
    with ExitStack() as stack:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            for old in folder.iterdir():
                if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    old.unlink()
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=0))
            file = stack.enter_context(path.open("a+b"))
        yield CandidateCache(file)
    for done in (path, path.with_suffix(".lock")) if file else ():
        done.unlink(missing_ok=True)
