"""The models that one run's attacks search on, and its judge."""

from functools import cached_property

from torch import Tensor

from aigibench.engine.contract import Subject
from aigibench.engine.fast import Forward, accelerate
from aigibench.engine.judge import Judge
from aigibench.engine.margins import Chunk, Margins


class Arena:
    def __init__(
        self, detector: Subject, defense: Subject, probe: Tensor, chunk: Chunk, draws: int
    ) -> None:
        self.detector, self.defense = detector, defense
        self.undefended = defense is detector
        self.judge = Judge(defense, chunk, draws)
        self.whole = Margins(defense, defense, chunk, draws)
        self._probe, self._chunk = probe, chunk

    @cached_property
    def _copies(self) -> tuple[Forward, Forward | None]:
        return accelerate(self.detector, self._probe)

    @cached_property
    def bare(self) -> Margins:
        """The detector alone, in float32."""
        return Margins(self.detector, self._copies[0], self._chunk, guard=1e-4)

    @cached_property
    def rough(self) -> Margins | None:
        """The detector in bfloat16. What it misses is searched for again in float32."""
        forward = self._copies[1]
        return Margins(self.detector, forward, self._chunk, guard=0.05) if forward else None
