"""The black-box Square attack (Andriushchenko et al. 2020), run by pyautoattack."""

import torch
from pyautoattack.square import SquareAttack
from torch import Tensor

from aigibench import randomness
from aigibench.attacks.target import Model, Target


class _Square(SquareAttack):
    """The library's search, with draws that do not depend on who else is in the batch."""

    def __init__(
        self, target: Target, eps: float, queries: int, seed: int, guide: Model | None
    ) -> None:
        super().__init__(None, n_queries=queries, eps=eps, resc_schedule=False)
        self.target, self.guide = target, guide
        self.generator = randomness.generator(seed, "squares")

    def margin_and_loss(self, points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        margin = self.target[rows].margin(points).float()
        loss = self.target[rows].on(self.guide).margin(points) if self.guide else margin.clone()
        return margin, loss.float()

    def _uniform(self, shape: list[int]) -> Tensor:
        return torch.rand(shape, generator=self.generator).to(self.device)

    def random_choice(self, shape: list[int]) -> Tensor:
        if len(shape) == 4:  # each image's starting stripes
            return self.target.uniform("stripes", tuple(shape[1:])).sign()
        return (2 * self._uniform(shape) - 1).sign()

    def random_int(self, low: int, high: int) -> Tensor:
        return (low + (high - low) * self._uniform([1])).long()


def square(
    target: Target, *, eps: float, queries: int, seed: int, guide: Model | None = None
) -> Tensor:
    """The first misclassified point, or else the one with the target's or guide's lowest margin."""
    attack = _Square(target, eps, queries, seed, guide)
    attack.init_hyperparam(target.x)
    # The library hands each image's label to `margin_and_loss`; here that is its row.
    rows = torch.arange(len(target), device=target.x.device)
    return attack.attack_single_run(target.x, rows)[1]
