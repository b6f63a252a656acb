"""What a detector, a defense or a dataset is. The zoo's files are read as text, without torch."""

import ast
from functools import cache
from pathlib import Path
from typing import NamedTuple

from aigibench import files, names
from aigibench.errors import read_toml


class Part(NamedTuple):
    """A detector or a defense."""

    name: str  # in the zoo, or empty
    title: str
    summary: str
    link: str = ""


class About:
    """`file` adds the names that papers use, and links to them."""

    def __init__(self, file: Path | None) -> None:
        self._papers = read_toml(file) if file and file.exists() else {}
        self.part = cache(self._part)

    def _part(self, kind: str, name: str) -> Part:
        if not (path := names.available(kind).get(name)):
            return Part("", "", f"aigibench has no description of this {kind}.")
        summary = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        paper = self._papers.get(kind, {}).get(name, {})
        return Part(name, paper.get("title", name), summary.replace("`", ""), paper.get("link", ""))

    def detector(self, version: str | None) -> Part:
        """A version is `NAME@NUMBER`, or empty for code from elsewhere."""
        return self.part("detector", (version or "").partition("@")[0])

    def defenses(self, label: str, version: str | None) -> list[Part]:
        """A label is such as `fast-at + trim (denoiser=flip)`. The version is of its last part."""
        found = [part.partition(" ")[0] for part in label.split(" + ")]
        if version == "":  # the user's own, whatever it is called
            found[-1] = ""
        return [self.part("defense", name) for name in found if name != "none"]


def training_data(model: str) -> str:
    """From the zoo's card. Those in the user's cache must not change a published page."""
    cards = {path.stem: path for path in files.ZOO.glob("cards/*.toml")}
    return read_toml(cards[model])["training_data"] if model in cards else ""


def dataset(name: str) -> str:
    """Empty for images that have no name by which others could get them."""
    path = names.available("dataset").get(name)
    return read_toml(path)["description"] if path else ""
