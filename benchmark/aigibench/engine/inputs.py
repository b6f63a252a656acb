"""Choose and check a run's images."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigibench.data import order
from aigibench.data.dataset import Dataset
from aigibench.data.decode import Preprocess
from aigibench.data.index import content_id
from aigibench.data.selection import Selection, select
from aigibench.data.tensors import from_tensors
from aigibench.entries import training_record
from aigibench.entries.detector import Detector
from aigibench.entries.entry import Entry
from aigibench.errors import UserError

log = logging.getLogger(__name__)

# Always selected, however small `n` is, so that what a model's check learns cannot depend on it.
PROBE_IMAGES = 16
MAX_ATTACKED_PIXELS = 2048 * 2048
MAX_BLACK_BOX_PIXELS = 4096 * 4096  # no gradient is kept for these


# How much of the user's own dataset is used without `-n`: the protocol's number of images, that
# many for the attacks and all for `clean`, or all.
Extent = Literal["protocol", "clean", "all"]


class Inputs(NamedTuple):
    test: Selection
    validation: Selection | None
    n: int
    n_clean: int  # at least `n`
    reals: Callable[[int], Selection]  # up to so many real images, whatever `n` is
    left_out: dict[str, int]  # how many of the dataset's files are not tested, by the reason
    generators: str  # a digest of the test images' generators
    ordered: pa.Table | None  # all that could be tested, unless they are tensors


def choose(
    source: Dataset | tuple[Any, Any],
    calibrate_on: Dataset | tuple[Any, Any] | None,
    entry: Entry,
    n: int | None,
    default_n: int,
    extent: Extent,
    skip_broken: bool,
) -> Inputs:
    def decoded(table: pa.Table, size: int) -> Selection:
        return select(table, min(size, len(table)), entry.preprocess, skip_broken)

    ordered, validation, left_out, generators = None, None, Counter[str](), ""
    if entry.needs_calibration and isinstance(calibrate_on, Dataset):
        held_out = calibrate_on.for_calibration()
        validation = decoded(held_out, len(held_out))
    elif entry.needs_calibration and isinstance(calibrate_on, tuple | list):
        validation = from_tensors(*calibrate_on)
    if isinstance(source, Dataset):
        whole = ordered = _unseen(source, entry.detector)
        if entry.needs_calibration and validation is None:
            held_out = source.for_calibration(ordered)
            # These come from the end of the pairs, if from them at all, so every prefix stays.
            ordered = order.without(ordered, held_out["id"])
            validation = decoded(held_out, len(held_out))
        _check_enough(n, len(ordered))
        everything = source.is_own and n is None and extent != "protocol"
        test = decoded(ordered, len(ordered) if everything else max(n or default_n, PROBE_IMAGES))
        test.digest = order.digest(whole) if len(ordered) < len(whole) else test.digest
        reals = partial(_reals, whole, entry.preprocess)
        generators = content_id("/".join(whole["origin"].to_pylist()).encode())
        left_out = source.left_out + Counter(
            {
                "are held out to calibrate the " + ("threshold" if entry.fpr else "defense"): len(
                    whole
                )
                - len(ordered)
            }
        )
    else:
        test, everything = from_tensors(*source), n is None
        extent, reals = "all", partial(_real_tensors, test)
    _check_enough(n, len(test))
    if entry.needs_calibration and validation is None:
        raise UserError("This entry is calibrated first. Pass validation=(images, labels).")
    if validation and {e.id for e in validation.entries} & {e.id for e in test.entries}:
        raise UserError("Some validation images are also test images. Keep the two apart.")
    most = MAX_BLACK_BOX_PIXELS if entry.black_box else MAX_ATTACKED_PIXELS
    for image, (height, width) in zip(test.entries, test.shapes, strict=True):
        if height * width > most:
            raise UserError(
                f"{image.name} is {width}x{height}, and an evaluation takes at most "
                f"{most:,} pixels per image. Pass --resize or --crop."
            )
    n = n or (len(test) if everything and extent == "all" else min(default_n, len(test)))
    n_clean = len(test) if everything else n
    if isinstance(source, Dataset) and source.is_own and ordered:
        left_out += Counter(
            {f"come after the first {n_clean}": len(ordered) - test.skipped - n_clean}
        )
    if isinstance(source, Dataset) and not (
        source.spec.digest == test.digest
        or (source.root and source.root == source.spec.bundled_path)
    ):
        for reason, count in left_out.items():
            log.warning("Left out: %d files that %s.", count, reason)
    return Inputs(test, validation, n, n_clean, reals, dict(left_out), generators, ordered)


_NO_REALS = "sdiff learns from real images, and this dataset has none. Try sdiff-vae."


def _reals(ordered: pa.Table, rule: Preprocess, most: int) -> Selection:
    if not len(real := ordered.filter(pc.field("label") == 0)[:most]):
        raise UserError(_NO_REALS)
    found = select(real, len(real), rule, skip_broken=True)
    found.digest += str(rule)
    return found


def _real_tensors(images: Selection, most: int) -> Selection:
    if not (real := [i for i, entry in enumerate(images.entries) if entry.label == 0][:most]):
        raise UserError(_NO_REALS)
    return from_tensors(images.load(real), images.labels(real))


def _unseen(source: Dataset, detector: Detector) -> pa.Table:
    if detector.trained_on is None:
        return source.test
    unseen = source.test.filter(
        ~np.isin(training_record.short(source.test["id"]), detector.trained_on)
    )
    if not len(unseen):
        raise UserError(f"{detector.name} was trained on all of these images. Test it on others.")
    source.left_out[f"{detector.name} was trained on"] = len(source.test) - len(unseen)
    return source.ordered(unseen)


def _check_enough(n: int | None, available: int) -> None:
    if n is not None and n > available:
        raise UserError(f"-n is {n}, but only {available} test images are usable.")
