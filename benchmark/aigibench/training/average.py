"""A moving average of a detector's weights, which overfits less than the latest ones."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class Average:
    """It is the plain mean of the first `memory` steps, and exponential from then on."""

    memory: float
    weights: dict[str, Tensor] = field(default_factory=dict)

    def add(self, latest: dict[str, Tensor], step: int) -> None:
        share = 1 / max(1, min(step + 1, self.memory))
        for key, tensor in latest.items():
            if key in self.weights:
                self.weights[key].lerp_(tensor.to(self.weights[key]), share)
            elif tensor.is_floating_point():
                self.weights[key] = tensor.clone()
