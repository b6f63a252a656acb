"""What every kind of source hands over."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from aigibench.data.names import KNOWN_LABELS, labels_in
from aigibench.errors import UserError


class Entry(NamedTuple):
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
    entries: Callable[[], Iterable[Entry]]


def stamp(path: Path | str) -> tuple[int, int, int]:
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def folder_label(folders: Sequence[str], root: Path) -> int:
    """The class that the folders below `root` name, or else the one that `root` itself names."""
    labels = labels_in(folders) or labels_in([root.stem])
    if len(labels) != 1:
        problem = "name both classes" if labels else "do not say whether they are real or fake"
        raise UserError(
            f"The folders of the images in {root.joinpath(*folders)} {problem}. "
            f"Name them {KNOWN_LABELS}, or list the images in a CSV file with columns path,label."
        )
    return labels.pop()
