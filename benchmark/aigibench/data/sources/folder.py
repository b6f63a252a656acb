"""Image files in folders that are named after their class."""

import os
from collections.abc import Iterator
from pathlib import Path

from aigibench.data.names import is_clutter, is_image
from aigibench.data.sources.base import Entry, Part, folder_label, stamp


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


def part(root: Path, folders: tuple[str, ...], split: str) -> Part:
    folder = root.joinpath(*folders)

    def files() -> list[str]:
        names = (entry.name for entry in os.scandir(folder) if not entry.is_dir())
        return sorted(name for name in names if is_image(name) and not is_clutter(name))

    def entries() -> Iterator[Entry]:
        label, origin = folder_label(folders, root), "/".join(folders)
        for name in files():
            yield Entry("/".join((*folders, name)), label, origin, f"{folder}{os.sep}{name}")

    def stamps() -> list[object]:
        return [(name, stamp(f"{folder}{os.sep}{name}")) for name in files()]

    return Part(str(folder), split, stamps, entries)
