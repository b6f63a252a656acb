"""Find the images below a path, and read their bytes. One module per kind of container."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from aigibench.data.names import is_image, labels_in, splits_of
from aigibench.data.sources import archive, folder, listing, remote, table
from aigibench.data.sources.base import Entry, Part
from aigibench.errors import UserError

__all__ = ["Entry", "Part", "discover", "read"]


def discover(root: Path, fake_label: str | None, by_crc: bool) -> list[Part]:
    """The parts of a dataset. In a folder, labelled images come first, then tables, then zips."""
    if not root.exists():
        raise UserError(f"{root} does not exist.")
    root = root.resolve()
    if root.is_file() and root.suffix.lower() in listing.SUFFIXES:
        return list(listing.parts(root, fake_label))
    files, folders = [root] if root.is_file() else [], []
    for here, names in folder.walk(root) if root.is_dir() else ():
        if any(map(is_image, names)):
            folders.append(here.relative_to(root).parts)
        files += [here / name for name in names if not is_image(name)]

    found: list[Part] = []
    if not any(map(labels_in, folders)):
        tables = [file for file in files if file.suffix.lower() in table.SUFFIXES]
        zips = [file for file in files if file.suffix.lower() == ".zip"]
        found = [part for file in tables for part in table.parts(file, root, fake_label)]
        found = found or [part for file in zips for part in archive.parts(file, by_crc)]
    found = found or [folder.part(root, *place) for place in splits_of(folders).items()]
    if not found:
        raise UserError(f"Found no images in {root}. Give a folder, zip, Parquet file or CSV list.")
    return found


def read(entries: Sequence[Entry]) -> Iterator[tuple[int, bytes]]:
    """Each entry's place in `entries` and its bytes, in the order that is fastest to read."""
    order = sorted(range(len(entries)), key=lambda i: (entries[i].file, entries[i].row))
    for file, group in groupby(order, key=lambda i: entries[i].file):
        places = list(group)
        inside = [entries[place] for place in places]
        if file.startswith(remote.PREFIX):
            contents = remote.read(inside)
        elif inside[0].member:
            contents = archive.read(Path(file), [entry.member for entry in inside])
        elif inside[0].row >= 0:
            contents = table.read(Path(file), [entry.row for entry in inside])
        else:
            contents = (Path(entry.file).read_bytes() for entry in inside)
        yield from zip(places, contents, strict=True)
