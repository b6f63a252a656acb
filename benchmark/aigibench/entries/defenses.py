"""Find a defense: its module around a detector, its calibration, or its training loss."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from aigibench import names
from aigibench.data.selection import Selection
from aigibench.entries import factories
from aigibench.errors import UserError, blaming, unknown
from aigibench.randomness import seeded
from aigibench_zoo.adversary import clean_loss

DefenseSpec = str | nn.Module | Callable[..., nn.Module]
Loss = Callable[[nn.Module, Tensor, Tensor], Tensor]

# Fixed, so that --batch-size cannot reach a threshold.
_CALIBRATION_PIXELS = 2**17


def _check_options(
    function: Callable[..., Any], skip: int, name: str, options: Mapping[str, Any]
) -> None:
    accepted = list(inspect.signature(function).parameters.values())[skip:]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted):
        for key in options.keys() - {parameter.name for parameter in accepted}:
            if not accepted:
                raise UserError(f"The defense {name} has no options, so {key!r} is unknown.")
            raise unknown(f"option of {name}:", key, (parameter.name for parameter in accepted))


def with_options(name: str, options: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{key}={value}" for key, value in sorted(options.items()))
    return f"{name} ({listed})" if options else name


def is_trained(spec: DefenseSpec) -> bool:
    return isinstance(spec, str) and names.is_trained(spec)


def training_loss(name: str, options: Mapping[str, Any]) -> Loss:
    if name != "none" and not is_trained(name):
        if not factories.is_file(name):
            names.find("defense", name)
        raise UserError(f"{name} needs no training. Pass it to `aigibench eval` instead.")
    loss = clean_loss if name == "none" else factories.zoo_module("defense", name).loss
    _check_options(loss, 3, name, options)
    return partial(loss, **options)


def factory(spec: DefenseSpec, options: Mapping[str, Any]) -> tuple[str, Callable[..., nn.Module]]:
    """The defense's name, and a function from the detector to the defense."""
    build: Callable[..., nn.Module]
    if isinstance(spec, nn.Module):
        name, build = type(spec).__name__, lambda detector: spec
    elif callable(spec):
        name, build = getattr(spec, "__name__", type(spec).__name__), spec
    elif factories.is_file(spec):
        name, build = factories.display_name(spec), factories.from_file(spec)
    else:
        module = factories.zoo_module("defense", spec)
        if options and not hasattr(module, "build"):
            raise UserError(f"The options of {spec} belong to `aigibench train`.")
        name, build = spec, getattr(module, "build", lambda detector: detector)
    _check_options(build, 1, name, options)
    name = with_options(name, options)

    def checked(detector: nn.Module) -> nn.Module:
        with blaming(f"Cannot build the defense {name}"), seeded(0):
            defense = build(detector, **options)
        if not isinstance(defense, nn.Module):
            raise UserError(f"{name} must return an nn.Module, not {type(defense).__name__}.")
        return defense

    return name, checked


@dataclass
class _Batches:
    """Can be iterated more than once."""

    images: Selection
    device: torch.device

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        positions = range(len(self.images))
        for group in self.images.groups(
            positions, lambda s: 1 + _CALIBRATION_PIXELS // (s[0] * s[1])
        ):
            yield self.images.load(group).to(self.device), self.images.labels(group).to(self.device)


def needs_calibration(defense: nn.Module) -> bool:
    return callable(getattr(defense, "calibrate", None))


def calibrate(defense: Any, validation: Selection, device: torch.device) -> object:
    """Returns what the defense wants recorded, such as its thresholds."""
    with blaming("Cannot calibrate the defense"), seeded(0):
        return defense.calibrate(_Batches(validation, device))
