"""One damaged file must not keep the others from opening."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from aigibench.errors import UserError

log = logging.getLogger(__name__)

Content = TypeVar("Content")


class Damaged(UserError):
    """A stored file that cannot be read."""


def readable(paths: Iterable[Path], read: Callable[[Path], Content]) -> dict[Path, Content]:
    """Those that cannot be read are named, and left out."""
    found = {}
    for path in paths:
        try:
            found[path] = read(path)
        except Damaged:
            log.warning(
                "%s is damaged and is left out. Its `eval` command computes it again.", path
            )
    return found
