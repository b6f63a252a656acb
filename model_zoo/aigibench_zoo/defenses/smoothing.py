"""A baseline: a majority vote over copies with Gaussian noise (after Cohen et al. 2019).

It neither abstains nor certifies. The detector is used as it is, without training on noise.
"""

import torch
from torch import Tensor, nn

VERSION = 1


class Smoothing(nn.Module):
    returns = "logits"  # a share of the votes, less a half

    def __init__(self, detector: nn.Module, sigma: float, samples: int) -> None:
        super().__init__()
        self.detector, self.sigma, self.samples = detector, sigma, samples

    def logits(self, x: Tensor, samples: int) -> Tensor:
        noisy = (x + self.sigma * torch.randn_like(x) for _ in range(samples))
        return torch.stack([self.detector(copy.clamp(0, 1)) for copy in noisy])

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return (self.logits(x, self.samples) > 0).float().mean(0) - 0.5

    def surrogate(self, x: Tensor) -> Tensor:
        """One copy is enough, because attacks average over draws themselves."""
        return self.logits(x, 1)[0]


def build(detector: nn.Module, sigma: float = 0.12, samples: int = 9) -> nn.Module:
    if sigma <= 0 or samples < 1 or samples % 2 == 0:
        raise ValueError("sigma must be positive, and samples odd so that no vote is tied")
    return Smoothing(detector, sigma, samples)
