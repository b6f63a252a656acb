"""`detect`: a detector's answer for image files."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from aigibench import devices, names, randomness
from aigibench.adapter.classes import FakeClass
from aigibench.data import pixels
from aigibench.data.dataset import Dataset
from aigibench.data.index import content_id
from aigibench.data.selection import Selection, as_tensor, select
from aigibench.data.sources import ImageRef, folder
from aigibench.engine import judge
from aigibench.entries.defenses import DefenseSpec
from aigibench.entries.entry import Entry
from aigibench.errors import UserError, check_keywords
from aigibench.progress import bars
from aigibench.wrappers.batching import MicroBatcher
from aigibench.wrappers.margin import MarginModel
from aigibench.wrappers.models import Models

log = logging.getLogger(__name__)

_HELD_BYTES = 2**24
_CHECKED_SIDE = 512


def detect(
    paths: str | Path | Iterable[str | Path],
    model: str | Path | nn.Module,
    defense: DefenseSpec = "none",
    *,
    checkpoint: str | Path | None = None,
    fake_class: FakeClass = None,
    returns: str | None = None,
    threshold: float | None = None,
    options: Mapping[str, Any] | None = None,
    dataset: str | Path | None = None,
    data: str | Path | None = None,
    resize: int | None = None,
    crop: int | None = None,
    skip_broken: bool = False,
    device: str | None = None,
    progress: bool = False,
    **unknown: object,
) -> list[dict[str, Any]]:
    """`{"path", "logit"}` for each file, and for each image below a folder. Above 0 means fake.

    `dataset` chooses the weights of a bare model name, and the images that a defense calibrates on.
    """
    check_keywords(unknown, detect)
    found = _expand([paths] if isinstance(paths, str | Path) else paths)
    batcher = MicroBatcher(devices.choose(device))
    source = Dataset(dataset, data) if dataset else None
    reading: dict[str, Any] = {"fake_class": fake_class, "returns": returns, "resize": resize}
    reading["threshold"] = threshold
    logits: dict[int, float] = {}
    with bars(progress, transient=True) as shown, ExitStack() as stack:
        entry = Entry(
            model, defense, options, dataset=source, checkpoint=checkpoint, crop=crop, **reading
        )
        validation, defended = None, None
        if entry.needs_calibration:
            tag = entry.detector.name.partition(".")[2]
            if source is None and tag not in names.available("dataset"):
                raise UserError("This defense calibrates itself. Name its images with --dataset.")
            held_out = (source or Dataset(tag, data)).for_calibration()
            validation = select(held_out, len(held_out), entry.preprocess, skip_broken)

        task = shown.add_task("detecting", total=len(found))
        for batch in pixels.batches(found, entry.preprocess, _HELD_BYTES, skip_broken):
            seeds = [randomness.derive(content_id(image.tobytes())) for image in batch.values()]
            places, x = list(batch), as_tensor(list(batch.values())).to(batcher.device)
            batch.clear()
            defended = defended or _checked(entry, x[:4], validation, batcher, stack)
            logits.update(zip(places, judge.logits(defended, x, seeds)[:, 0].tolist(), strict=True))
            shown.advance(task, len(x))
            del x  # before the next one is decoded
    return [{"path": found[place].name, "logit": logits[place]} for place in sorted(logits)]


def _checked(
    entry: Entry, x: Tensor, validation: Selection | None, batcher: MicroBatcher, stack: ExitStack
) -> MarginModel:
    """On a corner of large images, unless the model only takes them whole."""
    corner = x[..., :_CHECKED_SIDE, :_CHECKED_SIDE]
    try:
        return _started(entry, corner, validation, batcher, stack)
    except UserError:
        if corner.shape == x.shape:
            raise
        stack.close()
        return _started(entry, x, validation, batcher, stack)


def _started(
    entry: Entry, x: Tensor, validation: Selection | None, batcher: MicroBatcher, stack: ExitStack
) -> MarginModel:
    stack.enter_context(entry.running(x.device, (x.shape[2], x.shape[3]), validation))
    return Models(entry, x.clone(), batcher, draws=1).defense


def _expand(paths: Iterable[str | Path]) -> list[ImageRef]:
    found = []
    for path in (Path(path).expanduser() for path in paths):
        if path.is_dir():
            listed = list(folder.walk(path))
            below = [
                here / name for here, each in listed for name in folder.images_among(here, each)
            ]
            if not below:
                raise UserError(f"Found no images in {path}.")
            if others := sum(len(each) for _, each in listed) - len(below):
                log.warning("Left out: %d files in %s that are not images.", others, path)
            found += below
        elif path.is_file():
            found.append(path)
        else:
            raise UserError(f"{path} does not exist.")
    return [ImageRef(str(path), -1, "", str(path)) for path in found]
