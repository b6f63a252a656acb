"""A faster copy of a detector for attacks to search on. The judge never uses it."""

import copy
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from aigibench import devices
from aigibench.wrappers.batch import Batch, Model
from aigibench.wrappers.checked import CheckedModule, Forward

# Of a typical margin. `accelerate` rules bfloat16 out if its logits are off by more.
_NEAR = 0.1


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
    with torch.no_grad():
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


def accelerate(detector: CheckedModule) -> tuple[Forward, bool]:
    """The detector to search on, and whether it also runs well enough in bfloat16.

    The copy has frozen weights, folded BatchNorm and channels-last memory. It is only used if it
    reproduces the detector's logits and gradient; otherwise the search runs on the detector itself.
    """
    if detector.random or (gradient := detector.gradient) is None:
        return detector.module, False
    probe, exact = detector.pair, detector.module

    def agrees(
        module: Forward, bfloat16: bool, tolerance: float, gradient_tolerance: float
    ) -> bool:
        seen = []

        def forward(x: Tensor) -> Tensor:
            with torch.autocast(x.device.type, torch.bfloat16, bfloat16):
                seen.append(module(x))
            return seen[-1]

        own = detector.gradient_of(forward)
        return (
            own is not None
            and detector.same(torch.cat(seen).double().cpu()[-2:], detector.reference, tolerance)
            and bool((own - gradient).norm() <= gradient_tolerance * gradient.norm())
        )

    with suppress(Exception):  # not every module can be copied
        if any(type(layer) is nn.Conv2d for layer in exact.modules()):
            clone = copy.deepcopy(exact).requires_grad_(False)
            fold_batch_norms(clone, probe)
            if clone.form.channels_last:
                clone.to(memory_format=torch.channels_last)
            exact = clone if agrees(clone, False, 1e-4, 0.05) else exact
    if probe.is_cpu and any(getattr(layer, "groups", 1) != 1 for layer in exact.modules()):
        return exact, False  # there, a grouped convolution's gradient is slower in bfloat16
    with suppress(Exception):
        return exact, devices.has_bfloat16(probe.device) and agrees(exact, True, _NEAR, 0.5)
    return exact, False


@dataclass(frozen=True)
class MixedPrecision:
    """For attacks that only take a gradient's sign. A point that bfloat16 puts near the boundary
    is evaluated again in float32."""

    rough: Model
    exact: Model

    @property
    def scale(self) -> float:
        return self.exact.scale

    def margin(self, points: Tensor, batch: Batch) -> Tensor:
        return self.exact.margin(points, batch)

    def gradient(self, points: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        margin, gradient = self.rough.gradient(points, batch)
        if len(near := (margin.abs() < _NEAR * self.scale).nonzero()[:, 0]):
            margin[near], gradient[near] = self.exact.gradient(points[near], batch[near])
        return margin, gradient
