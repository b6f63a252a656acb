"""Downloads from a pinned commit on GitHub, checked before they are kept."""

import logging
import shutil
import urllib.request
from pathlib import Path
from typing import IO, Annotated
from urllib.parse import quote

from pydantic import Field

from aigibench import files, hub
from aigibench.errors import UserError

log = logging.getLogger(__name__)

ENDPOINT = "https://github.com"
_TIMEOUT = 60  # seconds without an answer

Repository = Annotated[str, Field(pattern=r"^[\w-]+/[\w.-]+$")]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


def copy(path: str, target: IO[bytes], way_out: str) -> None:
    """Write what GitHub serves at this path to `target`."""
    url = f"{ENDPOINT}/{quote(path)}"
    log.warning("Downloading %s.", url)
    with (
        hub.reaching(url, way_out, "GitHub"),
        urllib.request.urlopen(url, timeout=_TIMEOUT) as response,
    ):
        shutil.copyfileobj(response, target)


def file(repo: str, commit: str, name: str, sha256: str, way_out: str) -> Path:
    """Its place in the cache."""
    path = files.cache() / "downloads" / sha256 / Path(name).name
    if path.exists() and hub.file_sha256(path) == sha256:
        return path
    with files.atomic(path) as scratch:
        with scratch.open("wb") as target:
            copy(f"{repo}/raw/{commit}/{name}", target, way_out)
        if hub.file_sha256(scratch) != sha256:
            raise UserError(
                f"{repo}/{name} arrived damaged and was deleted: its sha256 is not the expected "
                f"one.\nTry again. {way_out}"
            )
    return path
