"""Find the images below a path, and read their bytes. One module per kind of container."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from aigibench.data import layout
from aigibench.data.names import labels_in
from aigibench.data.sources import archive, folder, listing, remote, table
from aigibench.data.sources.base import Found, ImageRef, Part
from aigibench.errors import UserError

__all__ = ["Found", "ImageRef", "Part", "discover", "read"]


def discover(root: Path, fake_label: str | None, by_crc: bool) -> Found:
    """The parts of a dataset. In a folder, labelled images come first, then tables, then zips."""
    if not root.exists():
        raise UserError(f"{root} does not exist.")
    root = root.resolve()
    if root.is_file() and root.suffix.lower() in listing.SUFFIXES:
        return Found(list(listing.parts(root, fake_label)), [])
    others, images = [root] if root.is_file() else [], {}
    for here, names in folder.walk(root) if root.is_dir() else ():
        if found := folder.images_among(here, names):
            images[here.relative_to(root).parts] = found
        others += [here / name for name in sorted(set(names).difference(found))]

    if not any(map(labels_in, images)):
        tables = [file for file in others if file.suffix.lower() in table.SUFFIXES]
        zips = [file for file in others if file.suffix.lower() == ".zip" and not tables]
        unpacked = [archive.discover(file, by_crc) for file in zips]
        parts = [part for file in tables for part in table.parts(file, root, fake_label)]
        if parts := parts + [part for inside in unpacked for part in inside.parts]:
            passed_over = [name for names in images.values() for name in names]
            passed_over += [name for inside in unpacked for name in inside.passed_over]
            return Found(parts, passed_over + [f.name for f in others if f not in tables + zips])
    if not images:
        raise UserError(f"Found no images in {root}. Give a folder, zip, Parquet file or CSV list.")
    places = layout.places(images, root)
    parts = [folder.part(folders, places[folders], names) for folders, names in images.items()]
    return Found(parts, [file.name for file in others])


def read(entries: Sequence[ImageRef]) -> Iterator[tuple[int, bytes]]:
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
