"""Where a run came from: the arguments that repeat it, who can get its weights, and its cost."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from aigibench import files
from aigibench.errors import blaming
from aigibench.results.damage import Damaged

WEIGHTS = {
    "ship": "They ship with aigibench.",
    "download": "They are published, and download on first use.",
    "authors": "Their authors publish them.",
    "recipe": "Only their recipe is published. Other hardware trains slightly different ones.",
    "private": "They are not published.",
}
PUBLIC = ("ship", "download", "authors")

# A budget that came as a float, by the fraction that gives exactly that float.
_LEVELS = {str(levels / 255): f"{levels}/255" for levels in range(1, 255)}


class Origin(NamedTuple):
    arguments: dict[str, Any]  # of `evaluate`. A file goes by its name, without its folder
    weights: str  # a key of WEIGHTS
    source: str = ""
    licence: str = ""
    training: str = ""  # the command that made the weights
    flops: int | None = None  # of one answer: see `engine.flops`

    @property
    def own_files(self) -> list[str]:
        """Those of its arguments that name a file which only its author has."""
        named = (self.arguments.get(key, "") for key in ("model", "defense", "protocol"))
        found = [name for name in named if ".py:" in name or name.endswith(".toml")]
        return [*found, *filter(None, [self.arguments.get("checkpoint")])]


def command(verb: str, arguments: Mapping[str, Any]) -> str:
    """The command line for these keywords."""
    words = ["aigibench", verb]
    for key, value in arguments.items():
        flag = "-n" if key == "n" else f"--{key.replace('_', '-')}"
        if key == "options":
            for name, setting in (value or {}).items():
                text = setting if isinstance(setting, str) else json.dumps(setting, default=str)
                words += ["--option", f"{name}={text}"]
        elif value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [flag, _LEVELS.get(str(value), str(value)) if key == "eps" else str(value)]
    return shlex.join(words)


def path_of(folder: Path, run_id: str) -> Path:
    return folder / "origins" / f"{run_id}.json"


def read(folder: Path, run_id: str) -> Origin | None:
    if not (path := path_of(folder, run_id)).exists():
        return None
    with blaming(f"{path} is damaged", Damaged):
        return Origin(**json.loads(path.read_bytes()))


def write(folder: Path, run_id: str, origin: Origin) -> None:
    text = json.dumps(origin._asdict(), indent=1, default=str)
    files.write_text(path_of(folder, run_id), text + "\n")
