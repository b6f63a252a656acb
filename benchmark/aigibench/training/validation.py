"""Watch a detector on validation images as it trains."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from aigibench.data.selection import Selection
from aigibench.results.flags import is_collapsed
from aigibench.threat_model import parse_eps
from aigibench_zoo.adversary import EPS, pgd

log = logging.getLogger(__name__)

_ATTACKED = 256


@dataclass
class Validation:
    detector: nn.Module
    images: Selection
    batch_size: int
    device: torch.device
    eps: float | None  # if robustness is the aim
    best_robust: float = 0
    last: dict[str, Any] | None = None  # as measured after the latest epoch

    def _accuracy(self, n: int, eps: float = 0) -> list[float]:
        """On the real and on the fake images among the first `n`."""
        right, seen = torch.zeros(2), torch.zeros(2)
        for group in self.images.groups(range(min(n, len(self.images))), lambda _: self.batch_size):
            x, y = self.images.load(group).to(self.device), self.images.labels(group)
            x = pgd(self.detector, x, y.to(self.device), eps, eps / 4, 10) if eps else x
            with torch.no_grad():
                right.index_add_(0, y, ((self.detector(x).cpu() > 0) == y).float())
            seen += y.bincount(minlength=2)
        return (right / seen).tolist()

    def measure(self) -> dict[str, Any]:
        real, fake = self._accuracy(len(self.images))
        found = {
            "validation_accuracy": round((real + fake) / 2, 4),
            "collapsed": is_collapsed(real, fake),
        }
        if self.eps:
            found["validation_pgd"] = round(sum(self._accuracy(_ATTACKED, self.eps)) / 2, 4)
        return found

    def report(self, epoch: int, loss: float) -> None:
        found = self.last = self.measure()
        robust = found.get("validation_pgd", 0)
        accuracy = found["validation_accuracy"]
        line = f"Epoch {epoch}: loss {loss:.4f}, validation accuracy {accuracy:.1%}"
        log.info("%s%s", line, f", under PGD {robust:.1%}" if self.eps else "")
        if found["collapsed"]:
            log.warning("Collapsed: the detector gives one answer to nearly every image.")
        elif robust < self.best_robust - 0.2:
            log.warning("Robustness collapsed: it was %.1f%% under PGD.", 100 * self.best_robust)
        else:
            self.best_robust = max(self.best_robust, robust)


def validation_eps(defense: str, options: dict[str, Any]) -> float | None:
    eps = options.get("eps", EPS)
    return None if defense == "none" else parse_eps(eps)
