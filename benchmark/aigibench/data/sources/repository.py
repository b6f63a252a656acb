"""Folders of images in a commit on GitHub. They are unpacked into the cache once."""

import hashlib
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from filelock import FileLock

from aigibench import files, github
from aigibench.data import sources
from aigibench.data.catalog import Folder, GithubFolders
from aigibench.data.names import is_image, label_of
from aigibench.data.sources import Part, archive
from aigibench.errors import UserError, blaming


def sha256(folder: Path) -> str:
    """Of the list that `sha256sum */*` prints in the folder, with the names in byte order."""
    names = sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*"))
    lines = (f"{hashlib.sha256((folder / n).read_bytes()).hexdigest()}  {n}\n" for n in names)
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _unpack(opened: zipfile.ZipFile, folder: Folder, target: Path) -> None:
    for member in archive.files_in(opened):
        # The archive's top folder is named after the commit.
        path = PurePosixPath(member.filename.partition("/")[2])
        labelled = label_of(path.parent.name) is not None and is_image(path.name)
        if labelled and str(path.parent.parent) in folder.paths:
            (place := target / path.parent.name).mkdir(exist_ok=True)
            (place / path.name).write_bytes(archive.extract(opened, member.filename))


def _cached(folder: Folder) -> Path:
    return files.cache() / "downloads" / folder.sha256


def _download(source: GithubFolders, way_out: str) -> None:
    with tempfile.TemporaryFile() as file:
        github.copy(f"{source.repo}/archive/{source.revision}.zip", file, way_out)
        for folder in (folder for folder in source.folders if not _cached(folder).exists()):
            with tempfile.TemporaryDirectory(dir=_cached(folder).parent) as scratch:
                (target := Path(scratch, "images")).mkdir()
                damaged = f"{source.repo} arrived damaged and was deleted"
                with blaming(damaged), zipfile.ZipFile(file) as opened:
                    _unpack(opened, folder, target)
                if sha256(target) != folder.sha256:
                    raise UserError(
                        f"{damaged}: the sha256 of {', '.join(folder.paths)} is not the expected "
                        f"one.\nTry again. {way_out}"
                    )
                target.rename(_cached(folder))


def parts(source: GithubFolders, split: str) -> list[Part]:
    """From the split's folder in `$AIGIBENCH_DATA`, or else from the cache."""
    folder = next(folder for folder in source.folders if folder.split == split)
    if not (root := files.local_copy(folder.name)):
        (root := _cached(folder)).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(root.with_name(f".{source.revision}.lock")):
            if not root.exists():
                way_out = (
                    "With a local copy, set AIGIBENCH_DATA to the folder that holds "
                    f"{folder.name}. `eval` also takes --data PATH."
                )
                _download(source, way_out)
    return [part._replace(split=split) for part in sources.discover(root, None, False).parts]
