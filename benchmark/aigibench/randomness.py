"""Seeds that depend on what is drawn for, never on what was drawn before."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive(*parts: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def generator(*parts: int | str) -> torch.Generator:
    """On the CPU, so that every device gets the same draws."""
    return torch.Generator().manual_seed(derive(*parts))


def _gpus() -> list[int]:
    return [torch.cuda.current_device()] if torch.cuda.is_initialized() else []


def reseed(seed: int) -> None:
    """Seed the global generators, which are the ones that a random defense draws from."""
    torch.default_generator.manual_seed(seed)
    if _gpus():
        torch.cuda.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def snapshot(with_gpus: bool = True) -> tuple[object, ...]:
    """Differs from an earlier snapshot if anything drew from a global generator in between."""
    states = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, _gpus() * with_gpus)]
    _, key, *rest = np.random.get_state()
    return [s.numpy().tobytes() for s in states], np.asarray(key).tobytes(), rest, random.getstate()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, and give the caller's back afterwards."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(_gpus()):
        try:
            reseed(seed)
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
