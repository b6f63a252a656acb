"""A process for the peers, so that they run as their users run them."""

import logging
import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any


def quieten() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


@cache
def _pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), quieten)


def call[Found](function: Callable[..., Found], *arguments: Any) -> Found:
    return _pool().submit(function, *arguments).result()
