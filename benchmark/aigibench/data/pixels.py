"""Decode many images in parallel, with a bounded number in memory."""

import io
import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from PIL import Image

from aigibench.data import sources
from aigibench.data.decode import BadImage, decode, pixels_in
from aigibench.data.sources import ImageRef
from aigibench.errors import UserError

log = logging.getLogger(__name__)

Transform = Callable[[Image.Image], np.ndarray]

# Small files decode faster than a thread can be handed them.
_THREADED_FROM_BYTES = 8192
# Larger images are decoded one at a time.
_THREADED_UP_TO_PIXELS = 2**24


class Decoded(NamedTuple):
    pixels: np.ndarray  # (H,W,3) uint8
    format: str
    file_shape: tuple[int, int]  # before the transform


def stream(
    entries: Sequence[ImageRef], transform: Transform
) -> Iterator[tuple[int, Decoded | BadImage]]:
    """Each entry's place in `entries` with its pixels or its fault, in no set order."""

    def one(place: int, content: bytes) -> tuple[int, Decoded | BadImage]:
        try:
            image, file_format = decode(content)
            return place, Decoded(transform(image), file_format, (image.height, image.width))
        except BadImage as fault:
            return place, BadImage(f"{entries[place].name}: {fault}")

    workers = min(16, os.cpu_count() or 1)
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[tuple[int, Decoded | BadImage]]] = deque()
        for place, content in sources.read(entries):
            small = len(content) < _THREADED_FROM_BYTES
            if small or pixels_in(io.BytesIO(content)) > _THREADED_UP_TO_PIXELS:
                yield one(place, content)
                continue
            pending.append(pool.submit(one, place, content))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def report(faults: Sequence[BadImage], skip: bool) -> None:
    """Name the images that cannot be used, and stop unless they are to be skipped."""
    if not faults:
        return
    listed = "".join(f"\n  {fault}" for fault in sorted(map(str, faults))[:20])
    if len(faults) > 20:
        listed += f"\n  and {len(faults) - 20} more"
    if not skip:
        advice = "Mend or remove them, or pass --skip-broken."
        raise UserError(f"{len(faults)} of the images cannot be used:{listed}\n{advice}")
    log.warning("Skipped %d of the images:%s", len(faults), listed)


def load(entries: Sequence[ImageRef], transform: Transform) -> list[np.ndarray]:
    """The pixels of all entries, in their order."""
    results = dict(stream(entries, transform))
    report([result for result in results.values() if isinstance(result, BadImage)], skip=False)
    return [result.pixels for _, result in sorted(results.items()) if isinstance(result, Decoded)]


def batches(
    entries: Sequence[ImageRef], transform: Transform, limit: int, skip_broken: bool
) -> Iterator[dict[int, np.ndarray]]:
    """Images of one shape at a time, by their place in `entries`. About `limit` bytes are held."""
    held: dict[tuple[int, ...], dict[int, np.ndarray]] = {}
    size, faults = 0, []
    for place, result in stream(entries, transform):
        if isinstance(result, BadImage):
            faults.append(result)
        elif skip_broken or not faults:
            held.setdefault(result.pixels.shape, {})[place] = result.pixels
            if (size := size + result.pixels.nbytes) > limit:
                yield from held.values()
                held, size = {}, 0
    report(faults, skip_broken and len(faults) < len(entries))
    yield from held.values()
