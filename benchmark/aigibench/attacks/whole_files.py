"""What the ladder's attacks work on: 8-bit images of whole files, before any crop or resize."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from aigibench.threat_model import Linf, ThreatModel, per_image
from aigibench.wrappers.batch import Batch

_SHRINKINGS = 12


@dataclass(frozen=True)
class Files:
    """Some images whose files have one size."""

    batch: Batch  # the same images as the detector is given them
    pixels: Tensor  # (N,3,H,W) uint8 on the CPU
    threat: ThreatModel  # for that size
    # The judge's way from changed files to candidates. It is given the files before the change too,
    # unless the attack has no budget.
    read: Callable[[Tensor, Tensor | None], Tensor]

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, indices: Tensor) -> "Files":
        return replace(self, batch=self.batch[indices], pixels=self.pixels[indices])

    def candidates(self, changed: Tensor) -> Tensor:
        return self.read(changed, self.pixels)

    def within_budget(self, levels: Tensor) -> Tensor:
        """The files after about this change, which is counted in 8-bit levels."""
        budget = 255 * self.threat.eps + 1e-4
        if isinstance(self.threat.norm, Linf):
            whole = levels.round() if levels.is_floating_point() else levels
            change = whole.clamp(-int(budget), int(budget)).short()
        else:
            levels, distance, budget = levels.float(), self.threat.norm.distance, budget - 2e-4
            levels = levels * per_image((budget / distance(levels).clamp_min(1)).clamp_max(1))
            change = levels.trunc()
            for attempt in range(_SHRINKINGS):  # rounding may lengthen it, and cutting off cannot
                rounded = (levels * 0.99 ** (attempt**2)).round()
                fits = (distance(rounded) <= budget) & (distance(rounded) > distance(change))
                change = torch.where(per_image(fits), rounded, change)
                if (distance(rounded) <= budget).all():
                    break
        return (self.pixels + change.short()).clamp_(0, 255).byte()
