"""What one answer costs, in a unit that is the same on every machine."""

import logging
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import BaseTorchFunctionMode
from torch.utils.flop_counter import flop_registry

from aigibench import randomness
from aigibench.adapter.black_box import BlackBox
from aigibench.adapter.logits import DispatchMode
from aigibench.wrappers.models import Models

log = logging.getLogger(__name__)


class _Counter(DispatchMode):
    """torch's formulas without its `FlopCounterMode`, which takes seconds to import a compiler."""

    total = 0

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, formula = kwargs or {}, flop_registry.get(operation.overloadpacket)
        if formula is None and torch.is_inference_mode_enabled():  # which leaves `linear` whole
            with self:
                if (result := operation.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = operation(*args, **kwargs)
        self.total += formula(*args, **kwargs, out_val=result) if formula else 0
        return result


def per_image(models: Models) -> int | None:
    """The FLOPs of the defended detector's convolutions and matrix products, averaged over the
    clean probe images. A detector that keeps its weights outside torch has none to count."""
    detector = models.checked_detector.module
    if isinstance(detector.network, BlackBox) or not detector.state_dict():
        return None
    checked, counter = models.defense.checked, _Counter()
    try:
        # Fused attention has no formula on a CPU. The first two make torch multiply the matrices.
        with sdpa_kernel(SDPBackend.MATH), BaseTorchFunctionMode(), randomness.seeded(0), counter:
            checked.seeded(checked.probe)
    except Exception as error:  # a run is worth more than its cost
        log.info("The FLOPs of %s cannot be counted: %s", checked.who, error)
        return None
    return round(counter.total / len(checked.probe)) or None
