"""The named datasets: one TOML file each in `datasets/`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt

from aigibench import names
from aigibench.errors import read_toml, validated
from aigibench.github import Commit, Repository


class HubFiles(BaseModel, extra="forbid"):
    repo: str
    revision: str | None = None
    files: list[str]


class Folder(BaseModel, extra="forbid"):
    """Images of one split, in a folder for each class."""

    name: str  # of a local copy in $AIGIBENCH_DATA
    split: Literal["train", "validation", "test", ""] = ""
    paths: list[str]  # the repository's folders that make it up
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")  # see repository.sha256


class GithubFolders(BaseModel, extra="forbid"):
    repo: Repository
    revision: Commit
    folders: list[Folder]


class Spec(BaseModel, extra="forbid"):
    """A dataset of the user's own has the defaults."""

    description: str = ""
    licence: str = ""
    notice: str = ""  # shown with every result
    protocol: str = "standard"
    image_size: int | None = None  # if all images are squares of one size
    own_size: bool = False  # no detector's input rule may resize or crop them
    fake_label: str | None = None  # for copies whose labels have lost their names
    digest: str | None = None  # of the official test images; see order.digest
    validation_digest: str | None = None  # of the official images to calibrate on
    # A ranked run takes all of the test images, if they are fewer than the protocol asks for.
    test_size: PositiveInt | None = None
    # A source without splits is cut in its order: `test_size` test images, then so many validation
    # images, and the rest for training.
    cut_validation: PositiveInt | None = None
    generator: str | None = None  # if a copy holds several, the one to keep
    # Too large to hash whole: evaluation reads the test split alone, and an image's id is its CRC
    # and size, which a zip on the Hub gives without a download.
    large: bool = False
    bundled: str | None = None  # a folder beside this module
    hub: dict[Literal["train", "validation", "test"], HubFiles] = {}
    github: GithubFolders | None = None

    @property
    def thumbnails(self) -> bool:
        """Too small for weights that were made for full-size images."""
        return self.image_size is not None and self.image_size < 64

    @property
    def validation_size(self) -> int:
        return 2000 if self.thumbnails else 500

    def ranked_size(self, protocol_n: int) -> int:
        return min(protocol_n, self.test_size or protocol_n)

    @property
    def bundled_path(self) -> Path | None:
        return Path(__file__).parent / self.bundled if self.bundled else None


def spec(name: str) -> Spec:
    path = names.find("dataset", name)
    return validated(Spec, read_toml(path), path)
