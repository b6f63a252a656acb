"""Progress on standard error: bars in a terminal, and elsewhere a line now and then."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)
from rich.text import Text

SECONDS_BETWEEN_LINES = 20


def _share(task: Task) -> str:
    """Rounded down, so that 100% means done."""
    return "" if task.total is None else f"{int(task.percentage)}%"


class _Share(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{_share(task):>4}", "progress.percentage")


class _Bars(Progress):
    """They only appear with the first task that has a total, so they leave downloads in peace."""

    def add_task(self, *arguments: Any, **options: Any) -> TaskID:
        if options.get("visible", True):
            self.start()
        return super().add_task(*arguments, **options)


def _report(progress: Progress, stop: threading.Event) -> None:
    start = time.monotonic()
    while not stop.wait(SECONDS_BETWEEN_LINES):
        tasks = (task for task in progress.tasks if task.started and not task.finished)
        state = ", ".join(f"{task.description} {_share(task)}".strip() for task in tasks)
        elapsed = timedelta(seconds=round(time.monotonic() - start))
        print(f"[{elapsed}] {state or 'working'}", file=progress.console.file, flush=True)


@contextmanager
def bars(show: bool, transient: bool = False) -> Iterator[Progress]:
    progress = _Bars(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        _Share(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        disable=not show,
        transient=transient,
        refresh_per_second=4,
        speed_estimate_period=600,
        redirect_stdout=False,
    )
    stop = threading.Event()
    reporter = threading.Thread(target=_report, args=(progress, stop), daemon=True)
    if show and not progress.console.is_interactive:
        reporter.start()
    try:
        yield progress
    finally:
        if progress.live.is_started:
            progress.stop()
        stop.set()
        if reporter.ident:
            reporter.join()


@contextmanager
def doing(progress: Progress, what: str) -> Iterator[None]:
    """Work that has no bar, but is named in the lines."""
    task = progress.add_task(what, total=None, visible=False)
    try:
        yield
    finally:
        progress.remove_task(task)


def with_lines[Item](items: Iterable[Item], what: str) -> Iterator[Item]:
    with bars(True) as progress, doing(progress, what):
        yield from items


@contextmanager
def without_bars(library: Any) -> Iterator[None]:
    """Keep those of transformers or diffusers from running into ours."""
    logging = library.utils.logging
    enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if enabled:
            logging.enable_progress_bar()


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back advice that is meant for a user who chose a model or a dataset."""
    log = logging.getLogger("aigibench")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
