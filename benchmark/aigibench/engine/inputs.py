"""Choose and check a run's images."""

from typing import Any, NamedTuple

from aigibench.data.dataset import Dataset
from aigibench.data.selection import Selection, select
from aigibench.data.tensors import from_tensors
from aigibench.entries.entry import Entry
from aigibench.errors import UserError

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
        if entry.needs_calibration and validation is None:
            ordered, held_out = source.for_calibration()
            validation = select(held_out, len(held_out), entry.preprocess, skip_broken)
        _check_enough(n, len(ordered))
        size = min(len(ordered), max(n or default_n, PROBE_IMAGES))
        test = select(ordered, size, entry.preprocess, skip_broken)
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


def _check_enough(n: int | None, available: int) -> None:
    if n is not None and n > available:
        raise UserError(f"-n is {n}, but only {available} class-balanced test images are usable.")
