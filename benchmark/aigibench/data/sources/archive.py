"""A zip of image folders, read in place."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from aigibench.data.names import is_clutter, is_image, split_of_file, splits_of
from aigibench.data.sources.base import Entry, Part, crc_id, folder_label, stamp
from aigibench.errors import blaming

# Far above any image within the limit on pixels that people store in a zip.
MAX_MEMBER_BYTES = 2**30


def folders_of(member: zipfile.ZipInfo) -> tuple[str, ...]:
    return tuple(member.filename.replace("\\", "/").split("/")[:-1])


def images(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [
        member
        for member in archive.infolist()
        if is_image(member.filename)
        and not any(map(is_clutter, member.filename.replace("\\", "/").split("/")))
    ]


def entries(members: list[zipfile.ZipInfo], file: str, by_crc: bool) -> Iterator[Entry]:
    for member in members:
        folders = folders_of(member)
        known = crc_id(member.CRC, member.file_size) if by_crc else ""
        label = folder_label(folders, Path(file))
        yield Entry(member.filename, label, "/".join(folders), file, member.filename, id=known)


def parts(path: Path, by_crc: bool) -> Iterator[Part]:
    with blaming(f"Cannot read {path}"), zipfile.ZipFile(path) as archive:
        members = images(archive)
    splits = splits_of({folders_of(member) for member in members})
    by_split = defaultdict(list)
    for member in members:
        by_split[splits[folders_of(member)] or split_of_file(path.name)].append(member)
    for split, chosen in by_split.items():
        listing = partial(entries, chosen, str(path), by_crc)
        yield Part(f"{path} {split}", split, partial(stamp, path), listing)


def extract(archive: zipfile.ZipFile, member: str) -> bytes:
    if (size := archive.getinfo(member).file_size) > MAX_MEMBER_BYTES:
        raise ValueError(f"{member} unpacks to {size:,} bytes; the limit is {MAX_MEMBER_BYTES:,}")
    return archive.read(member)


def read(path: Path, members: Sequence[str]) -> Iterator[bytes]:
    with blaming(f"Cannot read {path}"), zipfile.ZipFile(path) as archive:
        yield from (extract(archive, member) for member in members)
