"""Where files live, and how they are written."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import aigibench_zoo

PACKAGE = Path(__file__).parent
ATTACKS = PACKAGE / "attacks"
ZOO = Path(aigibench_zoo.__file__).parent
RESULTS = Path("aigibench-results")
BOARDS = Path("leaderboards")
# A wheel carries the published results inside the package; a clone has them beside it.
PUBLISHED = PACKAGE / "published"
if not PUBLISHED.exists():
    PUBLISHED = PACKAGE.parents[1] / BOARDS / "results"


def cache() -> Path:
    """The folder for trained checkpoints and dataset indexes."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aigibench"
    return Path(os.environ.get("AIGIBENCH_HOME") or default).expanduser()


def local_copy(dataset: str) -> Path | None:
    """A dataset's folder in `$AIGIBENCH_DATA`, if it has one."""
    root = os.environ.get("AIGIBENCH_DATA")
    return path if root and (path := Path(root, dataset).expanduser()).exists() else None


def readable(name: str) -> str:
    """A file's name as text that can be stored and printed, even if it is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` on success, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")
