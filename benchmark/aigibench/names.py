"""Everything that has a name is one file in one folder. This finds them without importing any."""

import ast
import re
from pathlib import Path

from aigibench import files
from aigibench.errors import unknown


def available(kind: str) -> dict[str, Path]:
    folders, suffix = {
        "detector": ([files.ZOO / "detectors"], ".py"),
        "defense": ([files.ZOO / "defenses"], ".py"),
        "checkpoint": ([files.cache() / "models", files.ZOO / "cards"], ".toml"),
        "dataset": ([files.PACKAGE / "data" / "datasets"], ".toml"),
        "analysis": ([files.PACKAGE / "analysis" / "kinds"], ".py"),
        "protocol": ([files.PACKAGE / "protocols"], ".toml"),
    }[kind]
    paths = [path for folder in folders for path in folder.glob(f"[!_.]*{suffix}")]
    names = {p.stem.replace("_", "-") if suffix == ".py" else p.stem: p for p in paths}
    return dict(sorted(names.items()))


def as_tag(dataset: str) -> str:
    return re.sub(r"[^\w-]+", "-", dataset)


def find(kind: str, name: str) -> Path:
    known = available(kind)
    if name not in known:
        raise unknown(kind, name, known)
    return known[name]


def syntax(path: Path) -> list[ast.stmt]:
    return ast.parse(path.read_bytes()).body


def is_trained(defense: str) -> bool:
    """Whether this is a defense of the zoo that offers a `loss`, and so needs its own weights."""
    path = available("defense").get(defense)
    return path is not None and any(
        getattr(node, "name", "") == "loss"
        or any(ast.unparse(t) == "loss" for t in getattr(node, "targets", ()))
        for node in syntax(path)
    )
