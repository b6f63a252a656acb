"""Choose and check a run's images."""

import logging
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from aigibench.data import order
from aigibench.data.dataset import Dataset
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


def choose(
    source: Dataset | tuple[Any, Any],
    validation_pair: tuple[Any, Any] | None,
    entry: Entry,
    n: int | None,
    default_n: int,
    skip_broken: bool,
) -> Inputs:
    validation = from_tensors(*validation_pair) if validation_pair else None
    if isinstance(source, Dataset):
        ordered = source.test
        if (listed := entry.detector.training_ids) and listed.exists():
            ordered = _unseen(ordered, pq.read_table(listed)["id"], entry.detector.name)
        digest = order.digest(ordered)
        if entry.needs_calibration and validation is None:
            held_out = source.for_calibration(ordered)
            # These come from the end of the order, if from it at all, so every position stays.
            ordered = order.without(ordered, held_out["id"])
            validation = select(held_out, len(held_out), entry.preprocess, skip_broken)
        _check_enough(n, len(ordered))
        size = min(len(ordered), max(n or default_n, PROBE_IMAGES))
        test = select(ordered, size, entry.preprocess, skip_broken)
        test.digest = digest
    else:
        test = from_tensors(*source)
        default_n = len(test)
    _check_enough(n, len(test))
    if not entry.needs_calibration:
        validation = None
    elif validation is None:
        raise UserError("This defense calibrates itself. Pass validation=(images, labels).")
    elif {e.id for e in validation.entries} & {e.id for e in test.entries}:
        raise UserError("Some validation images are also test images. Keep the two apart.")
    for image, (height, width) in zip(test.entries, test.shapes, strict=True):
        if height * width > MAX_ATTACKED_PIXELS:
            raise UserError(
                f"{image.name} is {width}x{height}, and an evaluation takes at most "
                f"{MAX_ATTACKED_PIXELS:,} pixels per image. Pass --crop."
            )
    return Inputs(test, validation, n or min(default_n, len(test)))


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
