"""A dataset's disjoint splits, each in its fixed order."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from aigibench import files, hub, names
from aigibench.data import catalog, order, sources
from aigibench.data.index import Rules, index
from aigibench.data.sources import Part, remote, repository, table
from aigibench.errors import UserError, unknown


class Dataset:
    """Splits are indexed, and downloaded, when first used."""

    def __init__(
        self, name: str | Path, data: str | Path | None = None, fake_label: str | None = None
    ) -> None:
        known = names.available("dataset")
        copy = files.local_copy(str(name))
        self.is_own = name not in known
        if name in known:
            self.name, self.spec = str(name), catalog.spec(str(name))
            self.root = Path(data).expanduser() if data else self.spec.bundled_path or copy
        else:
            self.root = copy if copy and not Path(name).exists() else Path(name).expanduser()
            if not self.root.exists():
                if set(str(name)) & set("/\\."):
                    raise UserError(f"{name} does not exist.")
                raise unknown("dataset", str(name), known)
            if data:
                raise UserError("--data is a local copy of a named dataset; drop it or name one.")
            self.name, self.spec = files.readable(self.root.resolve().name), catalog.Spec()
        spec = self.spec
        self._rules = Rules(
            str(self.root and self.root.resolve()),
            fake_label or spec.fake_label,
            spec.large,
            spec.generator,
        )
        self._parts, passed_over = sources.Found([], [])
        if self.root:
            self._parts, passed_over = sources.discover(
                self.root, self._rules.fake_label, spec.large
            )
        # How many files the test images do not include, by the reason.
        self.left_out: Counter[str] = Counter()
        if passed_over:
            example = files.readable(passed_over[0])
            self.left_out[f"are not read as labelled images, such as {example}"] = len(passed_over)
        self._indexed: dict[str, pa.Table] = {}

        if self.root:
            present = {part.split for part in self._parts}
        else:
            present = {f.split for f in spec.github.folders} if spec.github else set(spec.hub)
        self._is_cut = present == {""} and spec.cut_validation is not None
        if self._is_cut:
            present = {"test", "validation", "train"}
        # Many datasets call their test images "val".
        self._test = next((s for s in ("test", "validation", "") if s in present), None)
        self._has_train = "train" in present
        self._has_validation = {"test", "validation"} <= present and not spec.large
        if "" in present and self._test != "":
            stray = next(part.key for part in self._parts if not part.split)
            raise UserError(f"{stray.strip()} is in none of train, val and test. Move it into one.")

    def _from_hub(self, split: str) -> list[Part]:
        source = next(source for name, source in self.spec.hub.items() if name == split)
        if source.files[0].endswith(".zip"):
            return [remote.part(source.repo, str(source.revision), f, split) for f in source.files]

        def parts(path: Path) -> list[Part]:
            return list(table.parts(path, path, self._rules.fake_label))

        settings: dict[str, Any] = {"revision": source.revision, "repo_type": "dataset"}
        way_out = f"With a local copy of {self.name}, {remote.LOCAL_COPY}"
        return [
            part
            for file in source.files
            for part in hub.download(source.repo, file, load=parts, way_out=way_out, **settings)
        ]

    def _parts_of(self, split: str) -> list[Part]:
        if self.root:
            return [part for part in self._parts if part.split == split]
        if self.spec.github:
            return repository.parts(self.spec.github, split)
        return self._from_hub(split)

    def _ids(self, split: str) -> pa.ChunkedArray:
        if self._is_cut:
            return self._split(split)["id"]
        return index(self._parts_of(split), self._rules, ["id"])["id"]

    def _cut(self, split: str) -> pa.Table:
        whole, test = order.alternating(self._split("")), self.spec.test_size or 0
        if len(whole) <= (held := test + (self.spec.cut_validation or 0)):
            raise UserError(
                f"This copy of {self.name} has {len(whole):,} images, and its test and validation "
                f"splits alone take {held:,}."
            )
        return {"test": whole[:test], "validation": whole[test:held], "train": whole[held:]}[split]

    def _split(self, split: str) -> pa.Table:
        if self._is_cut and split:
            return self._cut(split)
        if split not in self._indexed:
            found = index(self._parts_of(split), self._rules)
            if not len(found):
                raise UserError(f"{self.root} holds no images of {self.name}.")
            self._indexed[split] = order.distinct(
                found, self._rules.identify(b""), not self.spec.large
            )
            if split == self._test:
                self.left_out["are copies of other images"] = len(found) - len(self._indexed[split])
        return self._indexed[split]

    @cached_property
    def test(self) -> pa.Table:
        """The test images that occur in no other split. A named dataset's are balanced."""
        if self._test is None:
            raise UserError(f"{self.root} has only training images. Add a test or val split.")
        found = self._split(self._test)
        has = {"train": self._has_train and not self.spec.large, "validation": self._has_validation}
        for split in filter(has.get, has):
            ids, before = self._ids(split), len(found)
            found = order.without(found, ids)
            self.left_out[f"are in the {split} split"] = len(ids)
            self.left_out[f"are test images that the {split} split has too"] = before - len(found)
        if not len(found):
            raise UserError(f"{self.name} has no test image that is not also used in training.")
        found = self.ordered(found)
        if self.spec.large and not self.root and self.spec.hub["test"].revision:
            # Its commit pins the zip, so these are the official images.
            self.spec = self.spec.model_copy(update={"digest": order.digest(found)})
        return found

    def ordered(self, images: pa.Table) -> pa.Table:
        found = order.alternating(images) if self.is_own else order.balanced(images)
        self.left_out["would make one class larger than the other"] += len(images) - len(found)
        return found

    def _tail(self, images: pa.Table, share: int) -> pa.Table:
        """The last `1/share` of their balanced order, in whole pairs."""
        if len(ordered := order.balanced(images)) < 4:
            raise UserError(f"{len(ordered)} images are too few to hold any out for validation.")
        size = min(self.spec.validation_size, max(1, len(ordered) // share // 2) * 2)
        return ordered[len(ordered) - size :]

    def _held_out(self) -> pa.Table:
        if self._has_validation:
            return order.balanced(self._split("validation"))[: self.spec.validation_size]
        return self._tail(self._split("train"), 10)

    def for_calibration(self, test: pa.Table | None = None) -> pa.Table:
        """Validation images. With no other source, they are the end of the test images' order."""
        if self._has_validation or (self._has_train and not self.spec.large):
            return self._held_out()
        return self._tail(self.test if test is None else test, 4)

    def for_training(self) -> tuple[pa.Table, pa.Table]:
        """Training and validation images. A dataset without splits is all for training."""
        if self._has_train:
            training, held_out = self._split("train"), self._held_out()
        elif self._test == "":
            training, held_out = self._split(""), self._tail(self.test, 5)
        else:
            raise UserError(
                f"{self.name} has no training split here. Pass a copy that has, with --data."
            )
        return order.without(training, held_out["id"]), held_out
