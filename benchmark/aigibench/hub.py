"""Downloads from the Hugging Face Hub, checked before they are trusted."""

import contextlib
import hashlib
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from aigibench.errors import UserError

log = logging.getLogger(__name__)

IF_PRIVATE = "Check the name, and log in with `hf auth login` if it is private."
_WORTH_MENTIONING = 10**6  # bytes


class Unreachable(UserError):
    """A file that could not be fetched."""


def retried[Loaded](request: Callable[[], Loaded]) -> Loaded:
    """For requests that the client does not repeat by itself when the Hub is busy."""
    from huggingface_hub.errors import HfHubHTTPError

    for seconds in (1, 2, 4, 8, 8):
        try:
            return request()
        except HfHubHTTPError as error:
            if error.response.status_code not in (429, 500, 502, 503, 504):
                raise
        time.sleep(seconds)
    return request()


@contextlib.contextmanager
def reaching(what: str, way_out: str, host: str = "the Hub") -> Iterator[None]:
    """Name the file and the way out when the host fails, whichever HTTP library is used."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise Unreachable(f"Cannot get {what} from {host}: {cause}\n{way_out}") from error


def download[Loaded](
    repo: str,
    filename: str,
    *,
    load: Callable[[Path], Loaded],
    way_out: str,
    revision: str | None = None,
    sha256: str | None = None,
    repo_type: str | None = None,
    refresh: bool = False,
) -> Loaded:
    """`load` applied to the local copy of a file, which is deleted if it is bad.

    A cached copy is used without asking the Hub, unless `refresh` asks for the revision's newest.
    """
    import huggingface_hub as hf

    where: dict[str, Any] = {"revision": revision, "repo_type": repo_type}
    with reaching(f"{repo}/{filename}", way_out):
        cached = hf.try_to_load_from_cache(repo, filename, **where)
        if not isinstance(cached, str):
            with contextlib.suppress(Exception):  # the download tries again, and reports a failure
                size = hf.get_hf_file_metadata(hf.hf_hub_url(repo, filename, **where)).size or 0
                if size > _WORTH_MENTIONING:
                    log.warning("Downloading %s/%s (%s).", repo, filename, megabytes(size))
        if refresh or not isinstance(cached, str):
            cached = str(hf.hf_hub_download(repo, filename, **where))
    path = Path(cached)
    try:
        if sha256 and file_sha256(path) != sha256:
            raise ValueError("its sha256 is not the expected one.")
        return load(path)
    except ValueError as error:
        path.resolve().unlink()
        path.unlink(missing_ok=True)
        message = f"{repo}/{filename} arrived damaged and was deleted: {error}"
        raise UserError(f"{message}\nTry again. {way_out}") from error


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
