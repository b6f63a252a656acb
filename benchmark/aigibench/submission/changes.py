"""What a pull request changed, from git."""

import ast
import subprocess
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from aigibench import files
from aigibench.errors import UserError
from aigibench.results.origin import Origin

_RESULTS = "leaderboards/results/"
_PACKAGE = "model_zoo/aigibench_zoo/"
_ZOO = tuple(f"{_PACKAGE}{d}/" for d in ("defenses", "detectors", "cards", "weights"))


def _git(*words: str, folder: Path) -> str:
    done = subprocess.run(["git", *words], cwd=folder, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise UserError(f"git {words[0]} failed: {done.stderr.strip()}")
    return done.stdout


def _imported_by(path: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            above = getattr(node, "module", None) or ""
            level = getattr(node, "level", 0)
            package = path.parents[level - 1] if level else files.ZOO.parent
            for name in (above, *(f"{above}.{alias.name}".strip(".") for alias in node.names)):
                yield Path(f"{package.joinpath(*name.split('.'))}.py")


def _files_of(arguments: dict[str, Any]) -> set[Path]:
    """A run's card, weights, detector and defense, and all of the zoo that those import."""
    model = arguments["model"]
    found = {files.ZOO / "cards" / f"{model}.toml", files.ZOO / "weights" / f"{model}.safetensors"}
    named = {"detectors": model.partition(".")[0], "defenses": arguments["defense"]}
    waiting = [files.ZOO / kind / f"{name.replace('-', '_')}.py" for kind, name in named.items()]
    while waiting:
        if (path := waiting.pop()) not in found and path.is_relative_to(files.ZOO):
            found.add(path)
            waiting += _imported_by(path) if path.is_file() else ()
    return found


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

    def touches(self, came_from: Origin | None) -> bool:
        """Whether a file of the zoo that this run depends on has changed."""
        changed = {
            files.ZOO / path.removeprefix(_PACKAGE)
            for path in self.status
            if path.startswith(_PACKAGE)
        }
        return bool(changed and came_from and changed & _files_of(came_from.arguments))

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
