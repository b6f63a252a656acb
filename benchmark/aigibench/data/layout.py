"""The split, class and generator of each folder in a tree, read in the light of the other folders.

A word alone can mislead: `bullet_train` may be a category, and so may `human`.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from aigibench.data import generators
from aigibench.data.names import KNOWN_LABELS, label_of, labels_in, split_of
from aigibench.errors import UserError

log = logging.getLogger(__name__)

Folders = tuple[str, ...]  # the path from a dataset's root to some images

_LSUN = {"airplane", "bicycle", "diningtable", "motorbike", "pottedplant", "sofa", "tvmonitor"}
# These name the real class, unless another folder on the way names a class.
_ALSO_SUBJECTS = {"human", "nature", "natural"}


class Place(NamedTuple):
    folder: Path
    split: str  # "" if the folders do not say
    labels: set[int]
    origin: str  # the folders that name no split, joined by "/"

    @property
    def label(self) -> int:
        if len(self.labels) != 1:
            unclear = "do not say whether they are real or fake"
            raise UserError(
                f"The folders of the images in {self.folder} "
                f"{'name both classes' if self.labels else unclear}. Name them {KNOWN_LABELS}, "
                "or list the images in a CSV file with columns path,label."
            )
        return min(self.labels)


def _stem(name: str) -> str:
    """`progan` for `progan_val`, and "" for `val`."""
    return re.sub(r"[^-_ ]*$", "", name).rstrip("-_ ")


def _is_split(name: str, level: set[str], below_class: bool) -> bool:
    """`level` holds the names of all folders at the same depth."""
    splits = {split_of([other]) for other in level}
    if not _stem(name):
        beside_subjects = level & _LSUN or (below_class and splits == {"train", ""})
        return not (split_of([name]) == "train" and beside_subjects)
    alike = {split_of([other]) for other in level if _stem(other) == _stem(name)} - {""}
    only_splits = "" not in splits and splits != {"train"}
    return len(alike) > 1 or only_splits or generators.known(_stem(name)) is not None


def places(tree: Collection[Folders], root: Path) -> dict[Folders, Place]:
    levels: dict[int, set[str]] = defaultdict(set)
    for folders in tree:
        for depth, name in enumerate(folders):
            levels[depth].add(name)
    # The root's own name counts if some images have no other, as for `--dataset photos/fake`.
    of_root = set() if all(map(labels_in, tree)) else labels_in([root.stem])
    found, categories = {}, set()
    for folders in tree:
        like_splits = {depth: name for depth, name in enumerate(folders) if split_of([name])}
        splits = [
            name
            for depth, name in like_splits.items()
            if _is_split(name, levels[depth], any(label_of(f) is not None for f in folders[:depth]))
        ]
        categories |= set(like_splits.values()) - set(splits)
        plain = labels_in(name for name in folders if name.casefold() not in _ALSO_SUBJECTS)
        labels = plain or of_root or labels_in(folders)
        origin = "/".join(name for name in folders if name not in splits)
        found[folders] = Place(root.joinpath(*folders), split_of(splits), labels, origin)
    if categories:
        log.warning("Read as categories, not as splits: %s.", ", ".join(sorted(categories)))
    return found
