"""`bounded-at` on the worst of a few rotations and shifts, against Zou 2023's combined attack."""

from torch import Tensor, nn

from aigibench_zoo.defenses import bounded_at, w10

VERSION = 1

DEGREES, PIXELS = 16, 3  # the test's are 15 and 3
UPRIGHT = 8  # one image in this many stays as it is, since a moved one has a black border


def loss(
    detector: nn.Module,
    x: Tensor,
    labels: Tensor,
    eps: float = 9 / 255,
    q: float = 0.9,
    tries: int = 4,
) -> Tensor:
    moved, first = x.clone(), len(x) // UPRIGHT
    moved[first:] = w10.worst(detector, x[first:], labels[first:], DEGREES, PIXELS, tries)
    return bounded_at.loss(detector, moved.clamp(0, 1), labels, eps, q)
