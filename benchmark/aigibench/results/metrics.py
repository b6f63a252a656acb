"""How well the scores rank fake images above real ones, whatever the threshold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Metrics(NamedTuple):
    auc: float
    ap: float
    tpr_at_1_fpr: float
    tpr_at_5_fpr: float


def of(labels: Sequence[int], scores: Sequence[float]) -> Metrics | None:
    """As scikit-learn defines them, with fake as the positive class. None without both classes."""
    fake, values = np.asarray(labels, bool), np.asarray(scores, float)
    if fake.all() or not fake.any():
        return None
    values = np.where(np.isnan(values), np.where(fake, -np.inf, np.inf), values)  # always wrong
    _, groups = np.unique(-values, return_inverse=True)  # equal scores share a threshold
    caught, accused = (np.bincount(groups, side) for side in (fake, ~fake))
    true, false = caught.cumsum(), accused.cumsum()
    auc = (accused * (true - caught / 2)).sum() / (true[-1] * false[-1])
    ap = (caught * true / (true + false)).sum() / true[-1]
    rates = (
        true[100 * false <= percent * false[-1]].max(initial=0) / true[-1] for percent in (1, 5)
    )
    return Metrics(*map(float, (auc, ap, *rates)))
