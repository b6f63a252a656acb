"""Find a defense: its module around a detector, its calibration, or its training loss."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from aigibench import names
from aigibench.adapter.module import Adapter, unwrapped
from aigibench.data.selection import Selection
from aigibench.entries import factories
from aigibench.errors import UserError, blaming, unknown
from aigibench.randomness import seeded
from aigibench_zoo.adversary import clean_loss

log = logging.getLogger(__name__)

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


class Factory(NamedTuple):
    name: str  # with its options
    build: Callable[..., nn.Module] | None  # None if there is nothing to put around the detector
    options: Mapping[str, Any]
    version: str = ""
    namespace: AbstractContextManager[None] = nullcontext()

    def around(self, detector: Adapter) -> Adapter:
        with blaming(f"Cannot build the defense {self.name}"), seeded(0), self.namespace:
            module = unwrapped(self.build(detector, **self.options)) if self.build else detector
        if not isinstance(module, nn.Module):
            raise UserError(f"{self.name} must return an nn.Module, not {type(module).__name__}.")
        if module is detector:
            return detector
        defense = Adapter(module, self.name)
        defense.version, defense.namespace = self.version, self.namespace
        return defense


def factory(spec: DefenseSpec, options: Mapping[str, Any]) -> Factory:
    if isinstance(spec, nn.Module):
        found = Factory(type(spec).__name__, lambda detector: spec, options)
    elif callable(spec):
        found = Factory(getattr(spec, "__name__", type(spec).__name__), spec, options)
    elif not isinstance(spec, str):
        raise UserError(f"A defense is a name, a module or a function, not {type(spec).__name__}.")
    elif factories.is_file(spec):
        build, namespace = factories.from_file(spec)
        found = Factory(factories.display_name(spec), build, options, namespace=namespace)
    else:
        module = factories.zoo_module("defense", spec)
        if options and not hasattr(module, "build"):
            raise UserError(f"The options of {spec} belong to `aigibench train`.")
        version = factories.versioned("defense", spec)
        found = Factory(spec, getattr(module, "build", None), options, version)
    if found.build:
        _check_options(found.build, 1, found.name, options)
    return found._replace(name=with_options(found.name, options))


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


def calibrate(defense: Adapter, validation: Selection, device: torch.device) -> object:
    """Returns what the defense wants recorded, such as its thresholds, and shows its notes."""
    method = defense.offers("calibrate")
    with blaming("Cannot calibrate the defense"), seeded(0):
        record = method and method(_Batches(validation, device))
    notes = record.get("notes") if isinstance(record, dict) else None
    for note in notes if isinstance(notes, list) else ():
        log.warning("%s", note)
    return record
