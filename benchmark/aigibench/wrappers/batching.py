"""How many images go into one model call. The number halves whenever memory runs out."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch

from aigibench.devices import is_out_of_memory
from aigibench.errors import UserError

log = logging.getLogger(__name__)

Shape = tuple[int, ...]  # ends in height and width


@dataclass
class MicroBatcher:
    device: torch.device
    fixed: int | None = None
    halvings: int = 0
    quiet: bool = False

    def planned(self, shape: Shape) -> int:
        """What fits a CPU's cache, or keeps a GPU busy."""
        most, pixels = (128, 2**17) if self.device.type == "cpu" else (1024, 2**22)
        return self.fixed or max(1, min(most, pixels // (shape[-2] * shape[-1])))

    def attempts(self, shape: Shape) -> Iterator[AbstractContextManager[slice]]:
        """Enter each to get the next slice of a batch of this shape. If memory runs out inside,
        the next one covers the same images in a smaller slice."""
        done = 0

        @contextmanager
        def attempt(size: int) -> Iterator[slice]:
            nonlocal done
            try:
                yield slice(done, done + size)
                done += size
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1:
                    raise UserError("Memory ran out on a single image. Try --crop.") from error
                while self.planned(shape) >> self.halvings > size // 2:
                    self.halvings += 1
                if not self.quiet:
                    log.warning("Memory ran out on %d images; going on with at most half.", size)

        while done < shape[0]:
            yield attempt(min(shape[0] - done, max(1, self.planned(shape) >> self.halvings)))
