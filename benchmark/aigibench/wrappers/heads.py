"""Where a defense leaves torch, fit a small head from the last tensors to its answers."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from aigibench import randomness
from aigibench.wrappers.checked import CheckedModule, Forward
from aigibench.wrappers.lifting import Lifted

_MOST_FEATURES = 2**15
_ROUNDS, _STEPS = 3, 8


class Features:
    """The tensors that left torch, as one row for each image."""

    def __init__(self, lifted: Lifted) -> None:
        self.lifted, self.are_pixels = lifted, False
        self._width = 0  # as for the first images. Others may take another branch

    def with_answers(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            logits, mode = self.lifted.run(x if x.requires_grad else x.detach().requires_grad_())
        exits = list({id(tensor): tensor for tensor in mode.exits}.values())
        if len(x) > 1 and any(tensor.shape[:1] != (len(x),) for tensor in exits):
            each = [self.with_answers(image) for image in x.split(1)]  # to know whose they are
            return torch.cat([rows for rows, _ in each]), torch.cat([answer for _, answer in each])
        rows = [tensor.reshape(len(x), -1).float() for tensor in exits]
        # The image itself only counts if nothing else left.
        learned = [row for row in rows if row.shape[1] != x[0].numel()]
        joined = torch.cat(learned or rows[:1] or [x.flatten(1)], 1)
        if not self._width:
            self._width, self.are_pixels = joined.shape[1], not learned
        return nn.functional.pad(joined, (0, self._width - joined.shape[1])), logits.detach() > 0


class _Heads:
    def __init__(self, features: Features, rows: Tensor, fake: Tensor) -> None:
        self.features, self.centre = features, rows.mean(0)
        self.spread = (rows - self.centre).square().sum(1).mean().sqrt().clamp_min(1e-30)
        self.rows, self.fake = (rows - self.centre) / self.spread, fake
        # Ridge regression on both classes alike, solved among the examples.
        targets = torch.where(fake, 1 / fake.float().mean(), -1 / (~fake).float().mean()) / 2
        gram = (self.rows @ self.rows.T + 1).double()
        dual = torch.linalg.solve(
            gram + 0.1 * torch.eye(len(gram), device=gram.device), targets.double()
        ).float()
        self.weight, self.bias = dual @ self.rows, dual.sum()

    def _of(self, x: Tensor) -> Tensor:
        return (self.features.with_answers(x)[0] - self.centre) / self.spread

    def linear(self, x: Tensor) -> Tensor:
        return self._of(x) @ self.weight + self.bias

    def neighbours(self, x: Tensor) -> Tensor:
        """Nearer to the examples of one answer than to those of the other."""
        closeness = -8 * torch.cdist(self._of(x), self.rows).clamp_min(1e-6).log()
        fake, real = (closeness.masked_fill(mask, -torch.inf) for mask in (~self.fake, self.fake))
        return fake.logsumexp(1) - real.logsumexp(1)


def _examples(probe: Tensor, eps: float) -> Iterator[Tensor]:
    """The probe images, mirrored, blurred, with noise and mixed in pairs."""
    generator = randomness.generator("heads")
    for x in (
        probe,
        probe.flip(-1),
        probe.flip(-2),
        nn.functional.avg_pool2d(probe, 3, 1, 1, count_include_pad=False),
    ):
        yield x
        for size in (0.25, 1):
            noise = torch.randint(2, x.shape, generator=generator).to(x) * 2 - 1
            yield (x + size * eps * noise).clamp(0, 1)
        yield (x + x.roll(1, 0)) / 2


def fitted(checked: CheckedModule, lifted: Lifted, eps: float) -> Iterator[tuple[str, Forward]]:
    """They learn from the run's probe images alone, so every image meets the same heads. Each round
    attacks those images through the heads so far, and learns from the answers on the way."""
    features, probe = Features(lifted), checked.probe
    seen: list[tuple[Tensor, Tensor]] = []

    def ask(x: Tensor) -> None:
        rows, fake = features.with_answers(x)
        seen.append((rows.detach(), fake))

    def refit() -> _Heads:
        return _Heads(features, *(torch.cat(column) for column in zip(*seen, strict=True)))

    ask(probe)
    if seen[0][0].shape[1] > _MOST_FEATURES or not checked.gives_both_answers:
        return
    for x in _examples(probe, eps):
        ask(x)
    sign = torch.where(seen[0][1], 1, -1).view(-1, 1, 1, 1)
    for _ in range(_ROUNDS):
        for head in ((heads := refit()).linear, heads.neighbours):
            points = probe
            for step in range(_STEPS):
                with torch.enable_grad():
                    (gradient,) = torch.autograd.grad(
                        head(points := points.detach().requires_grad_()).sum(), points
                    )
                points = (points.detach() - eps / 4 * sign * gradient.sign()).clamp(0, 1)
                if step % 2:
                    ask(points)
    heads, on = refit(), " on pixels" * features.are_pixels
    yield f"linear head{on}", heads.linear
    yield f"neighbours head{on}", heads.neighbours
