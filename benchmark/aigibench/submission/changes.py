"""What a pull request changed, from git."""

import subprocess
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from aigibench.errors import UserError

_RESULTS = "leaderboards/results/"
_ZOO = tuple(f"model_zoo/aigibench_zoo/{d}/" for d in ("defenses", "detectors", "cards", "weights"))


def _git(*words: str, folder: Path) -> str:
    done = subprocess.run(["git", *words], cwd=folder, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise UserError(f"git {words[0]} failed: {done.stderr.strip()}")
    return done.stdout


class Changes:
    """Committed or not, since the clone at `root` left `base`."""

    def __init__(self, root: Path, base: str) -> None:
        start = _git("merge-base", "--end-of-options", base, "HEAD", folder=root).strip()
        listed = _git("diff", "--name-status", "--no-renames", "-z", start, folder=root).split("\0")
        new = _git("ls-files", "--others", "--exclude-standard", "-z", folder=root).split("\0")
        self.status = dict(zip(listed[1::2], listed[::2], strict=False)) | dict.fromkeys(
            new[:-1], "A"
        )

    @property
    def runs(self) -> set[str]:
        paths = (PurePosixPath(p).parts[3:] for p in self.status if p.startswith(_RESULTS))
        return {parts[0].partition(".")[0] for parts in paths if parts}

    def faults(self) -> Iterator[str]:
        if not self.runs:
            return
        for path, status in sorted(self.status.items()):
            allowed = path.startswith(("leaderboards/", *_ZOO)) and not path.endswith("__init__.py")
            if not (allowed or (path.startswith("docs/") and path.endswith(".md"))):
                yield f"Changed judge: a submission may not change {path}. Send that on its own."
            rewritten = path.startswith(f"{_RESULTS}runs/") or path.endswith("/derived.parquet")
            if path.startswith(_RESULTS) and status != "A" and not (rewritten and status == "M"):
                yield f"Changed history: {path} is published, and can only be added to."
