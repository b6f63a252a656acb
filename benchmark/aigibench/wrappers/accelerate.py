"""A faster copy of a detector for attacks to search on. The judge never uses it."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from aigibench import devices, matmul
from aigibench.engine.contract import Subject

Forward = Callable[[Tensor], Tensor]


def fold_batch_norms(module: nn.Module, probe: Tensor) -> None:
    """Merge each BatchNorm into the convolution that feeds it, found by watching one pass."""
    outputs: list[tuple[nn.Module, Tensor]] = []
    pairs: dict[nn.Module, nn.Module] = {}

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(layer) is nn.Conv2d:
            outputs[:] = [(layer, output)]
        elif outputs and inputs and outputs[0][1] is inputs[0]:
            pairs[layer] = outputs[0][0]

    layers = [m for m in module.modules() if type(m) in (nn.Conv2d, nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(watch) for layer in layers]
    module(probe.clone())
    for hook in hooks:
        hook.remove()
    for parent in list(module.modules()):
        for name, norm in list(parent.named_children()):
            if isinstance(norm, nn.BatchNorm2d) and isinstance(conv := pairs.get(norm), nn.Conv2d):
                assert norm.running_mean is not None and norm.running_var is not None
                statistics = norm.running_mean, norm.running_var, norm.eps
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, conv.bias, *statistics, norm.weight, norm.bias
                )
                setattr(parent, name, nn.Identity())


def _with_gradient(forward: Forward, probe: Tensor) -> tuple[Tensor, Tensor]:
    x = probe.clone().requires_grad_()
    with torch.enable_grad():
        logits = forward(x)
        return logits.detach(), torch.autograd.grad(logits.sum(), x)[0].flatten()


def accelerate(detector: Subject) -> tuple[Forward, Forward | None]:
    """The detector in float32 and, where the hardware has it, in bfloat16.

    The copy has frozen weights, folded BatchNorm and channels-last memory. It is only used if it
    reproduces the detector's logits and gradient; otherwise the search runs on the detector itself.
    """
    if detector.random or not detector.differentiable:
        return detector, None
    probe = detector.pair
    logits, gradient = _with_gradient(detector, probe)

    def agrees(forward: Forward, tolerance: float, gradient_tolerance: float) -> bool:
        try:
            own_logits, own_gradient = _with_gradient(forward, probe)
        except Exception:  # such as `view` on channels-last memory
            return False
        close = torch.allclose(own_logits, logits, tolerance, tolerance * detector.scale)
        return close and bool(
            (own_gradient - gradient).norm() <= gradient_tolerance * gradient.norm()
        )

    exact: Forward = detector
    if any(type(layer) is nn.Conv2d for layer in detector.module.modules()):
        try:
            clone = copy.deepcopy(detector.module).requires_grad_(False)
            fold_batch_norms(clone, probe)
            clone.to(memory_format=torch.channels_last)
            matmul.convert(clone)
        except Exception:  # not every module can be copied
            pass
        else:

            def folded(x: Tensor) -> Tensor:
                return detector.link(clone, x.clone(memory_format=torch.channels_last))

            exact = folded if agrees(folded, 1e-4, 0.05) else detector

    def rough(x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            return exact(x)

    return exact, rough if devices.has_bfloat16(probe.device) and agrees(rough, 0.1, 0.5) else None
