"""The calls of a black box: what it can be asked for, how many that takes, and their memory."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from aigibench import columns
from aigibench.adapter.black_box import BlackBox, CallFailed
from aigibench.attacks import registry
from aigibench.attacks.base import Attack
from aigibench.engine import cache
from aigibench.engine.executor import Executor

log = logging.getLogger(__name__)

_CHECKS = 32  # the most that are still to come: is it unchanged, and is it a public detector?


def needs_gradient(column: str) -> bool:
    return column == columns.WORST_CASE or registry.get(column).needs == "gradient"


def _answers(executor: Executor, attack: Attack) -> int:
    if attack.parts:
        return sum(_answers(executor, part) for part in attack.parts(executor))
    return attack.max_queries(executor.settings(attack)) * attack.calls_entry


def most(executor: Executor, box: BlackBox, sizes: Mapping[str, int]) -> int:
    """For so many images in each column, if every one of them survives."""
    before, checked = box.calls, executor.models.defense.checked
    checked.seeded(checked.pair)  # a defense may call it several times for one answer
    each = -(-(box.calls - before) // 2) * (3 * executor.draws if checked.random else 1)
    answers = (n * max(1, _answers(executor, registry.get(c))) for c, n in sizes.items())
    judged = sum(sizes.values()) * (not executor.models.undefended or checked.random)
    return each * (sum(answers) + judged + _CHECKS)


def announce(executor: Executor, box: BlackBox, sizes: Mapping[str, int]) -> None:
    bound = most(executor, box, sizes)
    message = "Checking %s took %d calls, one for each image. The run takes at most %d more."
    log.warning(message, box.name, box.calls, bound)


@contextmanager
def remembered(executor: Executor, box: BlackBox | None, owner: Sequence[str]) -> Iterator[None]:
    """Every answer is on disk before the next call, so a run that fails resumes for free."""
    with ExitStack() as stack:
        if box and not executor.models.checked_detector.random:
            box.memory = stack.enter_context(cache.resumable(*owner, "answers"))
            stack.callback(setattr, box, "memory", None)
        try:
            yield
        except CallFailed as error:
            raise CallFailed(
                f"{error}\nIts answers so far are saved; the same command resumes."
            ) from error
    if box:  # the checks during the run were answered from memory
        executor.models.defense.checked.check_unchanged()
