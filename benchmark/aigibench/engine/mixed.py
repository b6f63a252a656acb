"""bfloat16 for attacks that only take a gradient's sign, and float32 wherever it could matter."""

from dataclasses import dataclass

from torch import Tensor

from aigibench.attacks.target import Model, Target

# Of a typical margin. `accelerate` drops a bfloat16 copy whose logits are off by more.
_NEAR = 0.1


@dataclass(frozen=True)
class Mixed:
    """A point that bfloat16 puts near the boundary is evaluated again in float32."""

    rough: Model
    exact: Model

    @property
    def scale(self) -> float:
        return self.exact.scale

    def margin(self, points: Tensor, target: Target) -> Tensor:
        return self.exact.margin(points, target)

    def gradient(self, points: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        margin, gradient = self.rough.gradient(points, target)
        if len(near := (margin.abs() < _NEAR * self.scale).nonzero()[:, 0]):
            margin[near], gradient[near] = self.exact.gradient(points[near], target[near])
        return margin, gradient
