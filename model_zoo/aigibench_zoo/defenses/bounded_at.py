"""aigibench's own recipe: two-step PGD training with a bounded loss, on slightly shifted images.

No detector can hold every image, and cross-entropy spends most of its gradient on those that are
lost anyway. Generalised cross-entropy (Zhang & Sabuncu 2018) is at most 1/q, so it lets them go.
"""

import torch
from torch import Tensor, nn

from aigibench_zoo.adversary import cross_entropy, pgd

VERSION = 1
SHIFT = 2


def shifted(x: Tensor) -> Tensor:
    """The whole batch by one draw of up to `SHIFT` pixels each way."""
    top, left = torch.randint(2 * SHIFT + 1, (2,)).tolist()
    padded = nn.functional.pad(x, (SHIFT,) * 4, mode="reflect")
    return padded[..., top : top + x.shape[2], left : left + x.shape[3]].clone()


def loss(
    detector: nn.Module, x: Tensor, labels: Tensor, eps: float = 9 / 255, q: float = 0.9
) -> Tensor:
    """`eps` is a little over the 8/255 of the test, since two steps do not use all of it."""
    examples = pgd(detector, shifted(x), labels, eps, 0.75 * eps, steps=2)
    return (-torch.expm1(-q * cross_entropy(detector(examples), labels)) / q).mean()
