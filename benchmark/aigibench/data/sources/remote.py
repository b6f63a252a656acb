"""A zip on the Hub. Its directory gives every image's CRC, so only chosen images are fetched."""

import logging
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from aigibench import files, hub
from aigibench.data.names import is_image
from aigibench.data.sources import archive
from aigibench.data.sources.base import ImageRef, Part, size_in

log = logging.getLogger(__name__)

PREFIX = "hf://"
LOCAL_COPY = "set AIGIBENCH_DATA to the folder that holds it. `eval` also takes --data PATH."
_WAY_OUT = f"Try again; fetched images are kept. With a local copy, {LOCAL_COPY}"


@contextmanager
def _opened(url: str) -> Iterator[zipfile.ZipFile]:
    from huggingface_hub import HfFileSystem

    with (
        hub.reaching(url.removeprefix(PREFIX), _WAY_OUT),
        hub.retried(partial(HfFileSystem(skip_instance_cache=True).open, url, "rb", 2**17)) as file,
        zipfile.ZipFile(file) as opened,
    ):
        yield opened


def part(repo: str, revision: str, file: str, split: str) -> Part:
    url = f"{PREFIX}datasets/{repo}@{revision}/{file}"

    def entries() -> Iterator[ImageRef]:
        log.warning("Reading the directory of %s/%s.", repo, file)
        with _opened(url) as opened:
            images = [member for member in archive.files_in(opened) if is_image(member.filename)]
        return archive.entries(archive.placed(images, url), url, by_crc=True)

    return Part(url, split, lambda: revision, entries)


def read(entries: Sequence[ImageRef]) -> Iterator[bytes]:
    folder = files.cache() / "images"
    absent = {entry.id for entry in entries if not (folder / entry.id).exists()}
    with ExitStack() as stack:
        if absent:
            size = hub.megabytes(sum(map(size_in, absent)))
            log.warning("Downloading %d images (%s).", len(absent), size)
            opened = stack.enter_context(_opened(entries[0].file))
        for entry in entries:
            if not (path := folder / entry.id).exists():
                with files.atomic(path) as scratch:
                    scratch.write_bytes(archive.extract(opened, entry.member))  # checks the CRC
            yield path.read_bytes()
