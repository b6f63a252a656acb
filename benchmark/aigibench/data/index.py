"""A table of a source's images with an id for each one's content, cached between runs."""

import contextlib
import hashlib
import os
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from aigibench import files
from aigibench.data import generators, sources
from aigibench.data.sources import ImageRef, Part
from aigibench.data.sources.base import crc_id

# A path is kept as bytes, since it need not be UTF-8.
SCHEMA = pa.schema(
    (name, pa.int64() if kind is int else pa.binary() if name == "file" else pa.string())
    for name, kind in ImageRef.__annotations__.items()
)


def content_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _digest(value: object) -> str:
    return content_id(repr(value).encode())


class Rules(NamedTuple):
    """Whatever decides a part's table besides its images."""

    root: str
    fake_label: str | None
    by_crc: bool
    generator: str | None  # if set, images of other generators are left out

    def identify(self, content: bytes) -> str:
        return crc_id(zlib.crc32(content), len(content)) if self.by_crc else content_id(content)


def _table(part: Part, rules: Rules) -> pa.Table:
    entries = list(part.entries())
    if rules.generator:
        entries = [e for e in entries if generators.known(e.origin) in (None, rules.generator)]
    columns: dict[str, list[Any]] = {
        name: [entry[i] for entry in entries] for i, name in enumerate(ImageRef._fields)
    }
    origins = (rules.generator or generators.name_of(entry.origin) for entry in entries)
    columns["origin"] = list(map(files.readable, origins))
    columns["name"] = list(map(files.readable, columns["name"]))
    columns["file"] = list(map(os.fsencode, columns["file"]))
    if not all(columns["id"]):
        for place, content in sources.read(entries):
            columns["id"][place] = rules.identify(content)
    return pa.table(columns, SCHEMA)


def index(parts: Iterable[Part], rules: Rules, columns: list[str] = SCHEMA.names) -> pa.Table:
    """Only the parts that changed since last time are read."""
    tables = [SCHEMA.empty_table().select(columns)]
    for part in parts:
        path = files.cache() / "index" / f"{_digest((part.key, rules))}.parquet"
        stamp = {b"stamp": _digest((part.stamp(), _code())).encode()}
        if path.exists() and pq.read_schema(path).metadata == stamp:
            tables.append(pq.ParquetFile(path).read(columns, use_threads=False))
            continue
        tables.append((table := _table(part, rules)).select(columns))
        with contextlib.suppress(OSError), files.atomic(path) as scratch:  # it only saves time
            pq.write_table(table.replace_schema_metadata(stamp), scratch)
    return pa.concat_tables(tables)


@cache
def _code() -> str:
    """A new version may read labels differently, so it does not trust an old index."""
    return content_id(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.rglob("*.py"))))


def entries(table: pa.Table) -> list[ImageRef]:
    columns = table.to_pydict()
    columns["file"] = map(os.fsdecode, columns["file"])
    return list(map(ImageRef._make, zip(*columns.values(), strict=True)))
