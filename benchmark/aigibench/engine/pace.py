"""How long work takes, and how to cut it into slices so that a kill loses less than a minute."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from aigibench.attacks.base import Attack, AttackContext

SECONDS = 40.0


class Prices(NamedTuple):
    """Seconds per image for one query."""

    forward: float  # of the detector
    gradient: float
    answer: float  # of the defense, over all of its draws

    def _query(self, attack: Attack) -> float:
        if attack.knows == "detector":
            return self.gradient if attack.needs == "gradient" else self.forward
        return self.answer + self.gradient * (attack.needs == "gradient")

    def least(self, attack: Attack, context: AttackContext) -> float:
        """For an image that falls at once."""
        if attack.parts:
            return next((self.least(part, context) for part in attack.parts(context)), 0)
        queries = attack.max_queries(context.settings(attack))
        return self._query(attack) * (1 + queries // 50 if attack.stops_early else queries)

    def most(self, attack: Attack, context: AttackContext) -> dict[str, float]:
        """For an image that survives, by search. Columns may have searches in common."""
        if attack.parts:
            return {
                k: v for part in attack.parts(context) for k, v in self.most(part, context).items()
            }
        return {attack.name: self._query(attack) * attack.max_queries(context.settings(attack))}


@dataclass
class Pace:
    """Starts from an estimate, and then follows the clock."""

    seconds_per_image: float
    fewest: int = 1  # images that take hardly longer together than one does alone

    @property
    def size(self) -> int:
        return max(self.fewest, int(SECONDS / max(self.seconds_per_image, 1e-6)))

    def slices(self, indices: Tensor) -> Iterator[Tensor]:
        while len(indices):
            part, indices, start = indices[: self.size], indices[self.size :], time.perf_counter()
            yield part
            measured = (time.perf_counter() - start) / len(part)
            if 2 * len(part) > self.size:  # a few stragglers say little about a full slice
                self.seconds_per_image = max(measured, self.seconds_per_image / 4)
