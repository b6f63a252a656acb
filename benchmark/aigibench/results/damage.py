"""One damaged file must not keep the others from opening."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from aigibench.errors import UserError

log = logging.getLogger(__name__)


class Damaged(UserError):
    """A stored file that cannot be read."""


def readable[Content](
    paths: Iterable[Path], read: Callable[[Path], Content]
) -> dict[Path, Content]:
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
