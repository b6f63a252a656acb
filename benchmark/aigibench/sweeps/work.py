"""The two kinds of task in a sweep. A failure is an outcome like any other."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from filelock import FileLock

from aigibench import files, randomness
from aigibench.engine.cache import CandidateCache
from aigibench.errors import UserError
from aigibench.evaluation import evaluate
from aigibench.results.origin import command
from aigibench.sweeps.plan import Keywords
from aigibench.training.run import train

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    command: str  # does this entry alone
    error: str | None = None
    run_id: str | None = None
    n: int | None = None
    accuracy: dict[str, float] | None = None
    seconds: tuple[float, float] | None = None  # of a dry run: at best and at worst


@contextlib.contextmanager
def attempt(verb: str, keywords: Keywords) -> Iterator[Outcome]:
    outcome = Outcome(command(verb, keywords))
    log.info("%s", outcome.command)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # a user's model may print
            yield outcome
    except Exception as error:
        known = isinstance(error, UserError)
        outcome.error = str(error) if known else f"{type(error).__name__}: {error}"
        log.error("Failed: %s", outcome.error)


def run_trainings(trainings: list[Keywords], **usual: Any) -> list[Outcome]:
    """Each under a lock, so that of several shards one trains and the others find it done."""
    outcomes = []
    for keywords in trainings:
        with attempt("train", keywords) as outcome:
            key = randomness.derive(outcome.command)
            with FileLock(files.cache() / "training" / f"{key:016x}.lock"):
                train(**usual | keywords)
        outcomes.append(outcome)
    return outcomes


def run_group(group: list[Keywords], results: Path, **usual: Any) -> list[Outcome]:
    outcomes = []
    files.cache().mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=files.cache()) as file:  # it has no name, so a kill leaves nothing
        shared = CandidateCache(file) if len(group) > 1 else None
        for keywords in group:
            with attempt("eval", keywords) as outcome:
                result = evaluate(**usual | keywords, results=results, _shared=shared)
                outcome.run_id, outcome.n, outcome.accuracy = (
                    result.run_id,
                    result.n,
                    result.accuracy,
                )
            outcomes.append(outcome)
    return outcomes
