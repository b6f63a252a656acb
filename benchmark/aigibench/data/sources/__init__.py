"""Find the images below a path, and read their bytes. One module per kind of container."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from aigibench.data.names import is_image
from aigibench.data.sources import folder, table
from aigibench.data.sources.base import Entry, Part
from aigibench.errors import UserError

__all__ = ["Entry", "Part", "discover", "read"]


def discover(root: Path, fake_label: str | None) -> list[Part]:
    """The parts of a dataset. In a folder, image files win over tables."""
    if not root.exists():
        raise UserError(f"{root} does not exist.")
    root = root.resolve()
    found: list[Part] = []
    files = [root]
    if root.is_dir():
        files = []
        for here, names in folder.walk(root):
            if any(map(is_image, names)):
                found.append(folder.part(here, root))
            files += [here / name for name in names if not is_image(name)]
    if not found:
        tables = [file for file in files if file.suffix.lower() in table.SUFFIXES]
        found = [part for file in tables for part in table.parts(file, root, fake_label)]
    if not found:
        raise UserError(f"Found no images in {root}. Give a folder of images, or Parquet files.")
    return found


def read(entries: Sequence[Entry]) -> Iterator[tuple[int, bytes]]:
    """Each entry's place in `entries` and its bytes, in the order that is fastest to read."""
    order = sorted(range(len(entries)), key=lambda i: (entries[i].file, entries[i].row))
    for file, group in groupby(order, key=lambda i: entries[i].file):
        places = list(group)
        if entries[places[0]].row >= 0:
            rows = [entries[i].row for i in places]
            yield from zip(places, table.read(Path(file), rows), strict=True)
        else:
            yield from ((place, Path(file).read_bytes()) for place in places)
