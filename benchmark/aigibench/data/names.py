"""What folder, file and class names say about label and split. Only whole names count."""

import re
from collections.abc import Collection, Iterable

REAL, FAKE = 0, 1
CLASS_NAMES = ("real", "fake")

_REAL = "real reals nature natural authentic genuine human hum"
_FAKE = "fake fakes ai artificial synthetic generated ai_generated"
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
_LSUN = {"airplane", "bicycle", "diningtable", "motorbike", "pottedplant", "sofa", "tvmonitor"}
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


def splits_of(places: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """The split of each path of folders. Beside LSUN's other classes, `train` is the vehicle."""
    classes = {place[:i] for place in places for i, name in enumerate(place) if name in _LSUN}
    return {
        place: split_of(n for i, n in enumerate(place) if n != "train" or place[:i] not in classes)
        for place in places
    }


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image(name: str) -> bool:
    return bool(_IMAGE.search(name))
