"""A table of a source's images with an id for each one's content, cached between runs."""

import contextlib
import hashlib
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from aigibench import files
from aigibench.data import sources
from aigibench.data.sources import Entry, Part

SCHEMA = pa.schema(
    (name, pa.int64() if kind is int else pa.string())
    for name, kind in Entry.__annotations__.items()
)


def content_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _digest(value: object) -> str:
    return content_id(repr(value).encode())


def _table(entries: list[Entry]) -> pa.Table:
    ids = [entry.id for entry in entries]
    if not all(ids):
        for place, content in sources.read(entries):
            ids[place] = content_id(content)
    columns = {name: [entry[i] for entry in entries] for i, name in enumerate(Entry._fields)}
    return pa.table(columns | {"id": ids}, SCHEMA)


def index(parts: Iterable[Part], context: object) -> pa.Table:
    """Hash the parts that changed. `context` is whatever else decided their entries."""
    tables = [SCHEMA.empty_table()]
    for part in parts:
        path = files.cache() / "index" / f"{_digest((part.key, context, Entry._fields))}.parquet"
        stamp = {b"stamp": _digest(part.stamp()).encode()}
        if path.exists() and pq.read_schema(path).metadata == stamp:
            tables.append(pq.ParquetFile(path).read())
            continue
        tables.append(_table(list(part.entries())))
        with contextlib.suppress(OSError), files.atomic(path) as scratch:  # it only saves time
            pq.write_table(tables[-1].replace_schema_metadata(stamp), scratch)
    return pa.concat_tables(tables)


def entries(table: pa.Table) -> list[Entry]:
    return list(map(Entry._make, zip(*table.to_pydict().values(), strict=True)))
