"""The ranked images are public, so a defense could memorise them. It must do as well on others."""

import math
import random
from collections.abc import Iterator
from copy import copy
from statistics import fmean

from aigibench.columns import CLEAN, WORST_CASE
from aigibench.data.selection import select
from aigibench.engine.executor import Executor
from aigibench.engine.prepare import Evaluation
from aigibench.results.schema import Run, Total
from aigibench.submission.replay import afresh

# In standard errors. An honest row passes the first by luck about once in a thousand checks.
_REJECTED, _SUSPECT = 3.3, 0.5
_ROUNDS = 4, 8, 16, 32  # the images so far, as multiples of the sample


def _excess(total: Total, fresh: float, images: int) -> float:
    """How many standard errors the stored accuracy lies above that on so many fresh images."""
    pooled = (total.accuracy * total.n + fresh * images) / (total.n + images)
    error = math.sqrt(pooled * (1 - pooled) * (1 / total.n + 1 / images))
    return (total.accuracy - fresh) / error if error else 0


def faults(run: Run, evaluation: Evaluation, executor: Executor, sample: int) -> Iterator[str]:
    """The images are drawn without a seed, and more are tried while they do worse."""
    ordered, used = evaluation.images.ordered, max(total.n for total in run.totals)
    assert ordered is not None
    if not run.official_n or (left := len(ordered) - used) < 2:
        return
    shuffled = ordered.take(random.SystemRandom().sample(range(used, len(ordered)), left))
    elsewhere = copy(executor)
    size = min(left, _ROUNDS[-1] * sample)
    elsewhere.images = select(shuffled, size, evaluation.entry.preprocess, skip_broken=True)
    for total in run.totals:
        if total.attack not in (CLEAN, WORST_CASE) or total.n != run.official_n:
            continue
        found: list[float] = []
        excess, done = _excess(total, 0, size), 0
        if excess < _REJECTED:  # no result could reject it
            continue
        for end in (min(len(elsewhere.images), each * sample) for each in _ROUNDS):
            if excess >= _SUSPECT and (not found or excess < _REJECTED):
                found += (row.correct for row in afresh(elsewhere, range(done, end), total.attack))
                excess, done = _excess(total, fmean(found or [0]), end), end
        if excess >= _REJECTED:
            yield (
                f"Memorised images: {total.attack} is {total.accuracy:.1%} on the ranked images, "
                f"but {fmean(found or [0]):.1%} on {done} others of the same dataset."
            )
