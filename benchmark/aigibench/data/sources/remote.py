"""A zip on the Hub. Its directory gives every image's CRC, so only chosen images are fetched."""

import logging
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from aigibench import files, hub
from aigibench.data.sources import archive
from aigibench.data.sources.base import Entry, Part, size_in

log = logging.getLogger(__name__)

PREFIX = "hf://"
_WAY_OUT = "Try again; fetched images are kept. With a local copy, pass --data PATH."


@contextmanager
def _opened(url: str) -> Iterator[zipfile.ZipFile]:
    from huggingface_hub import HfFileSystem

    with (
        hub.reaching(url.removeprefix(PREFIX), _WAY_OUT),
        HfFileSystem(skip_instance_cache=True).open(url, block_size=2**17) as file,
        zipfile.ZipFile(file) as opened,
    ):
        yield opened


def part(repo: str, revision: str, file: str, split: str) -> Part:
    url = f"{PREFIX}datasets/{repo}@{revision}/{file}"

    def entries() -> Iterator[Entry]:
        log.warning("Reading the directory of %s/%s.", repo, file)
        with _opened(url) as opened:
            members = archive.images(opened)
        return archive.entries(members, url, by_crc=True)

    return Part(url, split, lambda: revision, entries)


def read(entries: Sequence[Entry]) -> Iterator[bytes]:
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
