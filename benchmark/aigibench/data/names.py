"""What folder, file and class names say about label and split. Only whole names count."""

import re
from collections.abc import Iterable

REAL, FAKE = 0, 1
CLASS_NAMES = ("real", "fake")

_REAL = "real reals nature natural authentic genuine human hum"
_FAKE = "fake fakes ai artificial synthetic generated ai_generated deepfake deepfakes"
_LABELS = dict.fromkeys(_REAL.split(), REAL) | dict.fromkeys(_FAKE.split(), FAKE)
_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
    "testset": "test",
}
_IMAGE = re.compile(r"\.(png|jpe?g|jfif|webp|bmp|tiff?|gif|avif|hei[cf]|p[pg]m)$", re.IGNORECASE)
KNOWN_LABELS = "real/fake, 0_real/1_fake or nature/ai"


def label_of(name: str) -> int | None:
    """`REAL` or `FAKE`. A leading number, as in `0_real`, is only there for sorting."""
    word = re.sub(r"[ -]", "_", name.strip().casefold())
    return _LABELS.get(re.sub(r"^\d_", "", word))


def labels_in(folders: Iterable[str]) -> set[int]:
    return {label for folder in folders if (label := label_of(folder)) is not None}


def split_of(names: Iterable[str]) -> str:
    """The split that the first such name gives, as in `val` or `progan_val`, or else ""."""
    last_words = (re.split(r"[-_ ]", name.casefold())[-1] for name in names)
    return next((_SPLITS[word] for word in last_words if word in _SPLITS), "")


def split_of_file(name: str) -> str:
    return split_of(re.split(r"[-_.]", name))


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def is_image(name: str) -> bool:
    """By its suffix. Such a file is never passed over: if it is no image, it is reported."""
    return bool(_IMAGE.search(name))
