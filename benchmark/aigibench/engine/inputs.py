"""Choose and check a run's images."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from aigibench.data import order
from aigibench.data.dataset import Dataset
from aigibench.data.decode import Preprocess
from aigibench.data.selection import Selection, select
from aigibench.data.tensors import from_tensors
from aigibench.entries.entry import Entry
from aigibench.errors import UserError

log = logging.getLogger(__name__)

# Always selected, however small `n` is, so that what a model's check learns cannot depend on it.
PROBE_IMAGES = 16
MAX_ATTACKED_PIXELS = 2048 * 2048


class Inputs(NamedTuple):
    test: Selection
    validation: Selection | None
    n: int
    reals: Callable[[int], Selection]  # up to so many real images, whatever `n` is


def choose(
    source: Dataset | tuple[Any, Any],
    calibrate_on: Dataset | tuple[Any, Any] | None,
    entry: Entry,
    n: int | None,
    default_n: int,
    skip_broken: bool,
) -> Inputs:
    def decoded(table: pa.Table, size: int) -> Selection:
        return select(table, min(size, len(table)), entry.preprocess, skip_broken)

    validation = None
    if entry.needs_calibration and isinstance(calibrate_on, Dataset):
        held_out = calibrate_on.for_calibration()
        validation = decoded(held_out, len(held_out))
    elif entry.needs_calibration and isinstance(calibrate_on, tuple | list):
        validation = from_tensors(*calibrate_on)
    if isinstance(source, Dataset):
        ordered = source.test
        if (listed := entry.detector.training_ids) and listed.exists():
            ordered = _unseen(ordered, pq.read_table(listed)["id"], entry.detector.name)
        whole = ordered
        if entry.needs_calibration and validation is None:
            held_out = source.for_calibration(ordered)
            # These come from the end of the order, if from it at all, so every position stays.
            ordered = order.without(ordered, held_out["id"])
            validation = decoded(held_out, len(held_out))
        _check_enough(n, len(ordered))
        test = decoded(ordered, max(n or default_n, PROBE_IMAGES))
        if len(ordered) < len(whole):
            test.digest = order.digest(whole)
        reals = partial(_reals, whole, entry.preprocess)
    else:
        test = from_tensors(*source)
        default_n, reals = len(test), partial(_real_tensors, test)
    _check_enough(n, len(test))
    if entry.needs_calibration and validation is None:
        raise UserError("This defense calibrates itself. Pass validation=(images, labels).")
    if validation and {e.id for e in validation.entries} & {e.id for e in test.entries}:
        raise UserError("Some validation images are also test images. Keep the two apart.")
    for image, (height, width) in zip(test.entries, test.shapes, strict=True):
        if height * width > MAX_ATTACKED_PIXELS:
            raise UserError(
                f"{image.name} is {width}x{height}, and an evaluation takes at most "
                f"{MAX_ATTACKED_PIXELS:,} pixels per image. Pass --crop."
            )
    return Inputs(test, validation, n or min(default_n, len(test)), reals)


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


def _unseen(ordered: pa.Table, trained_on: pa.ChunkedArray, model: str) -> pa.Table:
    unseen = order.without(ordered, trained_on)
    if not len(unseen):
        raise UserError(f"{model} was trained on all of these images. Test it on others.")
    if len(unseen) < len(ordered):
        log.warning(
            "Leaving out %d images that %s was trained on.", len(ordered) - len(unseen), model
        )
    return order.balanced(unseen)


def _check_enough(n: int | None, available: int) -> None:
    if n is not None and n > available:
        raise UserError(f"-n is {n}, but only {available} class-balanced test images are usable.")
