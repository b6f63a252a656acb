"""What every kind of source hands over."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple


class ImageRef(NamedTuple):
    """One image, and where its bytes are."""

    name: str  # for people
    label: int
    origin: str  # the folders above it, or its generator, joined by "/"
    file: str
    member: str = ""  # within a zip
    row: int = -1  # within a table
    id: str = ""  # of its content; filled in by the index unless the source knows it


class Part(NamedTuple):
    """Images of one split that are indexed together, and listed only if that split is needed."""

    key: str
    split: str  # "" if the source does not say
    stamp: Callable[[], object]  # changes whenever the images do
    entries: Callable[[], Iterable[ImageRef]]


class Found(NamedTuple):
    parts: list[Part]
    passed_over: list[str]  # the names of files that are in no part


def stamp(path: Path | str) -> tuple[int, int, int]:
    status = os.stat(path)  # noqa: PTH116 - twice as fast, and called for every file
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def crc_id(crc: int, size: int) -> str:
    """An id that a zip's directory gives without the file being read."""
    return f"{crc:08x}{size:08x}"


def size_in(crc_id: str) -> int:
    return int(crc_id[8:], 16)
