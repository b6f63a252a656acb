"""Downloads from the Hugging Face Hub, checked before they are trusted."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub as hf

from aigibench.errors import UserError

log = logging.getLogger(__name__)


@contextlib.contextmanager
def reaching(what: str, way_out: str) -> Iterator[None]:
    """Name the file and the way out when the Hub fails, whichever HTTP library its client uses."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UserError(f"Cannot get {what} from the Hub: {cause}\n{way_out}") from error


def download(
    repo: str,
    filename: str,
    *,
    way_out: str,
    check: Callable[[Path], object],
    revision: str | None = None,
    sha256: str | None = None,
    repo_type: str = "model",
) -> Path:
    """The local copy of a file. A cached one needs no network; a bad one is deleted.

    `check` opens the file and raises if it is not what it should be, such as an HTML error page.
    """
    with reaching(f"{repo}/{filename}", way_out):
        cached = hf.try_to_load_from_cache(repo, filename, revision=revision, repo_type=repo_type)
        if not isinstance(cached, str):
            url = hf.hf_hub_url(repo, filename, revision=revision, repo_type=repo_type)
            size = hf.get_hf_file_metadata(url).size
            log.warning("Downloading %s/%s (%s).", repo, filename, megabytes(size or 0))
            cached = hf.hf_hub_download(repo, filename, revision=revision, repo_type=repo_type)
        path = Path(cached)
        try:
            if sha256 and file_sha256(path) != sha256:
                raise ValueError("its sha256 is not the expected one")
            check(path)
        except Exception as error:
            path.resolve().unlink()
            path.unlink(missing_ok=True)
            message = f"{repo}/{filename} arrived damaged and was deleted: {error}"
            raise UserError(f"{message}\nTry again. {way_out}") from error
        return path


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
