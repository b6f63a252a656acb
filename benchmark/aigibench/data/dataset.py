"""A dataset's three disjoint splits."""

import logging
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from aigibench import names
from aigibench.data import catalog, order, sources
from aigibench.data.index import content_id, index
from aigibench.data.sources import Part, table
from aigibench.errors import UserError, unknown

log = logging.getLogger(__name__)

MAX_VALIDATION = 2000


class Dataset:
    """Splits are indexed, and downloaded, when first used."""

    def __init__(
        self, name: str | Path, data: str | Path | None = None, fake_label: str | None = None
    ) -> None:
        known = names.available("dataset")
        self.named = name in known
        if self.named:
            self.name, self.spec = str(name), catalog.spec(str(name))
            self.root = Path(data).expanduser() if data else self.spec.bundled_path
        else:
            self.root = Path(name).expanduser()
            if not self.root.exists():
                if len(self.root.parts) > 1 or self.root.suffix:
                    raise UserError(f"{name} does not exist.")
                raise unknown("dataset", str(name), known)
            if data:
                raise UserError("--data is a local copy of a named dataset; drop it or name one.")
            self.name, self.spec = self.root.resolve().name, catalog.Spec()
        self.fake_label = fake_label or self.spec.fake_label
        self._parts = sources.discover(self.root, self.fake_label) if self.root else []
        self._indexed: dict[str, pa.Table] = {}

        present = {part.split for part in self._parts} if self.root else set(self.spec.hub)
        # Many datasets call their test images "val".
        self._test = next((s for s in ("test", "validation", "") if s in present), None)
        self._has_train = "train" in present
        self._has_validation = {"test", "validation"} <= present
        if "" in present and self._test != "":
            stray = next(part.key for part in self._parts if not part.split)
            raise UserError(f"{stray} is in none of train, val and test. Move it into one.")

    def _download(self, split: str) -> list[Part]:
        from aigibench import hub

        source = next(source for name, source in self.spec.hub.items() if name == split)
        paths = [
            hub.download(
                source.repo,
                file,
                revision=source.revision,
                repo_type="dataset",
                check=table.schema,
                way_out=f"With a local copy of {self.name}, pass --data PATH.",
            )
            for file in source.files
        ]
        return [part for path in paths for part in table.parts(path, path, self.fake_label)]

    def _split(self, split: str) -> pa.Table:
        if split not in self._indexed:
            parts = [p for p in self._parts if p.split == split]
            found = index(
                parts if self.root else self._download(split), (self.root, self.fake_label)
            )
            self._indexed[split] = order.distinct(found, content_id(b""))
        return self._indexed[split]

    @cached_property
    def test(self) -> pa.Table:
        """The test images that occur in no other split, in their order."""
        if self._test is None:
            raise UserError(f"{self.root} has only training images. Add a test or val split.")
        found = self._split(self._test)
        if self._has_train:
            found = order.without(found, self._split("train"))
        if self._has_validation:
            found = order.without(found, self._split("validation"))
        if not len(found):
            raise UserError(f"{self.name} has no test image that is not also used in training.")
        return order.balanced(found)

    @cached_property
    def validation(self) -> pa.Table | None:
        """The validation split, or else a tenth of the training split, or else nothing."""
        if self._has_validation:
            return order.balanced(self._split("validation"))[:MAX_VALIDATION]
        return _tail(order.balanced(self._split("train")), 10) if self._has_train else None

    def for_calibration(self) -> tuple[pa.Table, pa.Table]:
        """Test and validation images. With no other source, a quarter of the test images serve."""
        if self.validation is not None:
            return self.test, self.validation
        validation = _tail(self.test, 4)
        log.warning("Holding out %d of %s's images for calibration.", len(validation), self.name)
        return order.without(self.test, validation), validation

    def for_training(self) -> tuple[pa.Table, pa.Table]:
        """Training and validation images. A dataset without splits is all for training."""
        if self._has_train and self.validation is not None:
            return order.without(self._split("train"), self.validation), self.validation
        if self._test != "":
            raise UserError(f"{self.name} has no training split here. Pass a copy with --data.")
        validation = _tail(self.test, 10)
        return order.without(self._split(""), validation), validation


def _tail(ordered: pa.Table, share: int) -> pa.Table:
    """The last `1/share` of a balanced order, in whole pairs."""
    if len(ordered) < 4:
        raise UserError(f"{len(ordered)} images are too few to hold any out for validation.")
    size = min(MAX_VALIDATION, max(1, len(ordered) // share // 2) * 2)
    return ordered[len(ordered) - size :]
