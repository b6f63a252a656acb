"""The named datasets: one TOML file each in `datasets/`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from aigibench import names
from aigibench.errors import read_toml, validated


class HubFiles(BaseModel, extra="forbid"):
    repo: str
    revision: str | None = None
    files: list[str]


class Spec(BaseModel, extra="forbid"):
    """A dataset of the user's own has the defaults."""

    description: str = ""
    licence: str = ""
    notice: str = ""  # shown with every result
    protocol: str = "standard"
    image_size: int | None = None  # if all images are squares of one size
    fake_label: str | None = None  # for copies whose labels have lost their names
    digest: str | None = None  # of the official test images; see order.digest
    generator: str | None = None  # if a copy holds several, the one to keep
    # Too large to hash whole: evaluation reads the test split alone, and an image's id is its CRC
    # and size, which a zip on the Hub gives without a download.
    large: bool = False
    bundled: str | None = None  # a folder beside this module
    hub: dict[Literal["train", "validation", "test"], HubFiles] = {}

    @property
    def validation_size(self) -> int:
        return 2000 if self.image_size else 500

    @property
    def bundled_path(self) -> Path | None:
        return Path(__file__).parent / self.bundled if self.bundled else None


def spec(name: str) -> Spec:
    path = names.find("dataset", name)
    return validated(Spec, read_toml(path), path)
