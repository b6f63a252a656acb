"""What a module's outputs and gradient on two images give away."""

import torch

from aigibench.adapter.gradients import STRAIGHT_THROUGH
from aigibench.wrappers.checked import CheckedModule

# Small enough for a network to be linear, and large enough for float32 to resolve.
_STEP = 0.02 / 255


@torch.no_grad()
def flags(checked: CheckedModule) -> set[str]:
    gradient, form = checked.gradient, checked.module.form
    found = {
        "random": checked.random,
        "probabilities": form.kind in ("probabilities", "signed"),
        "extreme-logits": checked.typical > 100 or 0 < checked.typical < 1e-3,
        "non-differentiable": gradient is None or 0 < form.recovery < STRAIGHT_THROUGH,
    }
    if gradient is not None:
        found["nan-gradient"] = not gradient.isfinite().all()
        found["zero-gradient"] = (
            form.recovery == STRAIGHT_THROUGH or not gradient.flatten(1).any(1).all()
        )
        if not (checked.random or found["nan-gradient"] or found["zero-gradient"]):
            ends = [(checked.pair + side * _STEP * gradient.sign()).clamp(0, 1) for side in (1, -1)]
            promised = (gradient.double() * (ends[0] - ends[1])).sum((1, 2, 3))
            delivered = (checked.seeded(ends[0]) - checked.seeded(ends[1])).to(promised)
            again = checked.gradient_of(checked.module, seed=1)
            noisy = again is None or (again - gradient).norm() > 0.1 * gradient.norm()
            found["misleading-gradient"] = bool(noisy or (delivered < 0.25 * promised).all())
    return {flag for flag, raised in found.items() if raised}
