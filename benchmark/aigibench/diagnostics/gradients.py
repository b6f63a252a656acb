"""What a module's outputs and gradient on two images give away."""

import torch

from aigibench.engine.contract import Subject

# Small enough for a network to be linear, and large enough for float32 to resolve.
_STEP = 0.02 / 255


@torch.no_grad()
def flags(subject: Subject) -> set[str]:
    gradient = subject.gradient
    found = {
        "random": subject.random,
        "probabilities": subject.squashed,
        "extreme-logits": subject.typical > 100 or 0 < subject.typical < 1e-3,
        "non-differentiable": gradient is None,
    }
    if gradient is not None:
        found["nan-gradient"] = not gradient.isfinite().all()
        found["zero-gradient"] = not gradient.flatten(1).any(1).all()
        if not (subject.random or found["nan-gradient"] or found["zero-gradient"]):
            ends = [(subject.pair + side * _STEP * gradient.sign()).clamp(0, 1) for side in (1, -1)]
            promised = (gradient.double() * (ends[0] - ends[1])).sum((1, 2, 3))
            delivered = subject(ends[0]).double() - subject(ends[1]).double()
            again = subject.gradient_of(subject, seed=1)
            noisy = again is None or (again - gradient).norm() > 0.1 * gradient.norm()
            found["misleading-gradient"] = bool(noisy or (delivered < 0.25 * promised).all())
    return {flag for flag, raised in found.items() if raised}
