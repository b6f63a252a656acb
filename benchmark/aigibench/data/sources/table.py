"""Parquet and Arrow files in the Hub's layout: an `image` column of file bytes, and `label`."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aigibench.data.names import split_of, split_of_file
from aigibench.data.sources.base import ImageRef, Part, stamp
from aigibench.data.sources.labels import meanings
from aigibench.errors import UserError, blaming

SUFFIXES = (".parquet", ".arrow")


def schema(path: Path) -> pa.Schema:
    with blaming(f"Cannot read {path}"):
        if path.suffix.lower() == ".parquet":
            found = pq.read_schema(path)
        else:
            found = pa.ipc.open_stream(pa.memory_map(str(path))).schema
    if not {"image", "label"} <= set(found.names):
        raise UserError(f"{path} needs the columns image and label, but has {found.names}.")
    return found


def _batches(path: Path, columns: list[str]) -> Iterator[pa.RecordBatch]:
    with blaming(f"Cannot read {path}"):
        if path.suffix.lower() == ".parquet":
            file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
            rows = max(file.metadata.num_rows, 1)
            size = max(1, min(8192, 2**24 * rows // path.stat().st_size))  # about 16 MB
            yield from file.iter_batches(size, columns=columns, use_threads=False)
        else:
            for batch in pa.ipc.open_stream(pa.memory_map(str(path))):
                yield batch.select(columns)


def _text(path: Path, column: str) -> list[str]:
    """A column as strings, with class numbers replaced by the names that the file gives them."""
    metadata = json.loads((schema(path).metadata or {}).get(b"huggingface", "{}"))
    feature = metadata.get("info", {}).get("features", {}).get(column, {})
    names = dict(enumerate(feature.get("names", [])))
    values = (value for batch in _batches(path, [column]) for value in batch[0].to_pylist())
    return ["" if value is None else str(names.get(value, value)) for value in values]


def parts(path: Path, root: Path, fake_label: str | None) -> Iterator[Part]:
    columns = schema(path).names
    relative = path.relative_to(root).parts or (path.name,)
    folders = relative[:-1]
    above = "/".join(folder for folder in folders if not split_of([folder]))

    def entries(only: str | None) -> Iterator[ImageRef]:
        labels = _text(path, "label")
        meaning = meanings(labels, fake_label, path)
        generators = _text(path, "generator") if "generator" in columns else None
        splits = _text(path, "split") if only is not None else None
        for row, label in enumerate(labels):
            if splits is None or splits[row] == only:
                origin = generators[row] if generators else above
                name = f"{'/'.join(relative)} row {row}"
                yield ImageRef(name, meaning[label], origin, str(path), row=row)

    changed = partial(stamp, path)
    if "split" in columns:
        for value in sorted(set(_text(path, "split"))):
            yield Part(f"{path} {value}", split_of([value]), changed, partial(entries, value))
    else:
        split = split_of_file(path.name) or split_of(folders)
        yield Part(str(path), split, changed, partial(entries, None))


def read(path: Path, rows: Sequence[int]) -> Iterator[bytes]:
    """The image bytes of the given rows, which must ascend. One batch is in memory at a time."""
    wanted, start = np.asarray(rows), 0
    for batch in _batches(path, ["image"]):
        low, high = np.searchsorted(wanted, [start, start + len(batch)])
        for image in batch[0].take(wanted[low:high] - start).to_pylist():
            content = image.get("bytes") if isinstance(image, dict) else image
            if not isinstance(content, bytes | None):
                raise UserError(f"The image column of {path} must hold each file's bytes.")
            yield content or b""
        start += len(batch)
        if high == len(wanted):
            return
