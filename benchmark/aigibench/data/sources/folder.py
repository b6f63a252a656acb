"""Image files in folders that are named after their class."""

import os
from collections.abc import Iterator
from pathlib import Path

from aigibench.data.decode import has_image_header
from aigibench.data.layout import Folders, Place
from aigibench.data.names import is_clutter, is_image
from aigibench.data.sources.base import ImageRef, Part, stamp


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and its sorted files, without clutter. Links are followed, but not in circles."""

    def refuse(error: OSError) -> None:
        raise error

    for folder, children, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        above = {path.resolve() for path in (here, *here.parents)}
        children[:] = sorted(
            c for c in children if not is_clutter(c) and (here / c).resolve() not in above
        )
        yield here, sorted(name for name in files if not is_clutter(name))


def images_among(folder: Path, names: list[str]) -> list[str]:
    """By suffix, or else by content."""
    return [
        name
        for name in names
        if is_image(name) or ((folder / name).is_file() and has_image_header(folder / name))
    ]


def part(folders: Folders, place: Place, names: list[str]) -> Part:
    prefix = f"{place.folder}{os.sep}"

    def entries() -> Iterator[ImageRef]:
        label = place.label
        for name in names:
            yield ImageRef("/".join((*folders, name)), label, place.origin, prefix + name)

    def stamps() -> object:
        return place, [(name, stamp(prefix + name)) for name in names]

    return Part(str(place.folder), place.split, stamps, entries)
