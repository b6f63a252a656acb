"""How many images go into one model call. The number halves whenever memory runs out."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import torch

from aigibench.errors import UserError

log = logging.getLogger(__name__)

Shape = tuple[int, int]


def _is_out_of_memory(error: BaseException) -> bool:
    # The CPU's allocator has no error class of its own.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "CPUAllocator" in str(error)


@dataclass
class Chunks:
    device: torch.device
    fixed: int | None = None
    halvings: int = 0

    def planned(self, shape: Shape) -> int:
        """What fits a CPU's cache, or keeps a GPU busy."""
        most, pixels = (1024, 2**21) if self.device.type == "cuda" else (128, 2**17)
        return self.fixed or max(1, min(most, pixels // (shape[0] * shape[1])))

    def each(self, images: int, shape: Shape, work: Callable[[slice], None]) -> None:
        """Call `work` on consecutive slices. A slice that ran out of memory is done again."""
        done = 0
        while done < images:
            size = min(images - done, max(1, self.planned(shape) >> self.halvings))
            try:
                work(slice(done, done + size))
                done += size
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if size == 1:
                    raise UserError("Memory ran out on a single image. Try --crop.") from error
                while self.planned(shape) >> self.halvings > size // 2:
                    self.halvings += 1
                log.warning("Memory ran out on %d images; going on with at most half.", size)
