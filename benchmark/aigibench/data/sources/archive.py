"""A zip of image folders, read in place."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from aigibench.data import layout
from aigibench.data.decode import has_image_header
from aigibench.data.names import is_clutter, is_image, split_of_file
from aigibench.data.sources.base import Found, ImageRef, Part, crc_id, stamp
from aigibench.errors import blaming

# Far above any image within the limit on pixels that people store in a zip.
MAX_MEMBER_BYTES = 2**30

Members = list[tuple[zipfile.ZipInfo, layout.Place]]


def _path_of(member: zipfile.ZipInfo) -> tuple[str, ...]:
    return tuple(member.filename.replace("\\", "/").split("/"))


def files_in(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    listed = ((member, _path_of(member)) for member in archive.infolist())
    return [member for member, path in listed if path[-1] and not any(map(is_clutter, path))]


def placed(images: list[zipfile.ZipInfo], file: str) -> Members:
    places = layout.places({_path_of(member)[:-1] for member in images}, Path(file))
    return [(member, places[_path_of(member)[:-1]]) for member in images]


def entries(members: Members, file: str, by_crc: bool) -> Iterator[ImageRef]:
    for member, place in members:
        known = crc_id(member.CRC, member.file_size) if by_crc else ""
        yield ImageRef(member.filename, place.label, place.origin, file, member.filename, id=known)


def discover(path: Path, by_crc: bool) -> Found:
    images, others = [], []
    with blaming(f"Cannot read {path}"), zipfile.ZipFile(path) as archive:
        for member in files_in(archive):
            if is_image(member.filename) or has_image_header(archive.open(member)):
                images.append(member)
            else:
                others.append(member.filename)
    by_split: dict[str, Members] = defaultdict(list)
    for member, place in placed(images, str(path)):
        by_split[place.split or split_of_file(path.name)].append((member, place))
    changed = partial(stamp, path)
    parts = [
        Part(f"{path} {split}", split, changed, partial(entries, members, str(path), by_crc))
        for split, members in by_split.items()
    ]
    return Found(parts, others)


def extract(archive: zipfile.ZipFile, member: str) -> bytes:
    if (size := archive.getinfo(member).file_size) > MAX_MEMBER_BYTES:
        raise ValueError(f"{member} unpacks to {size:,} bytes; the limit is {MAX_MEMBER_BYTES:,}")
    return archive.read(member)


def read(path: Path, members: Sequence[str]) -> Iterator[bytes]:
    with blaming(f"Cannot read {path}"), zipfile.ZipFile(path) as archive:
        yield from (extract(archive, member) for member in members)
