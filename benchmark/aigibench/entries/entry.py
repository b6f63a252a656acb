"""An entry: a detector with a defense around it."""

import copy
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from aigibench import devices, randomness
from aigibench.adapter import logits, survey, tensors
from aigibench.adapter.classes import FakeClass
from aigibench.adapter.module import unwrapped
from aigibench.data.dataset import Dataset
from aigibench.data.decode import Preprocess
from aigibench.data.selection import Selection, Shape
from aigibench.entries import cards, defenses, models, zoo
from aigibench.entries.detector import Detector
from aigibench.errors import UserError, validated


def _detector(
    model: object, dataset: Dataset | None, checkpoint: Any, fake_class: FakeClass, trained: str
) -> Detector:
    if isinstance(model, str | Path):
        # A folder of one's own that is called `starter` must not bring the toy weights.
        tag = (
            dataset.name if dataset and not (dataset.is_own and dataset.name == "starter") else None
        )
        return models.load_model(
            str(model), tag, checkpoint=checkpoint, fake_class=fake_class, defense=trained
        )
    if not isinstance(network := unwrapped(model), nn.Module):
        raise UserError(f"The model must be a name or an nn.Module, not {type(model).__name__}.")
    if checkpoint is not None:
        raise UserError("`checkpoint` goes with a model's name, not with a module.")
    detector = (
        network if isinstance(network, Detector) else Detector(network, type(network).__name__)
    )
    if trained and not cards.names_defense(detector.defense, trained):
        raise UserError(f"{trained} needs weights of its own; see `aigibench train --defense`.")
    if fake_class is not None:
        models.choose_fake_class(detector := copy.copy(detector), fake_class)
    return detector


def _at_own_size(detector: Detector, image_size: int | None) -> Detector:
    """Without its input rule. A network that takes one size only scales images after the attack."""
    side, detector = zoo.fixed_side(detector), copy.copy(detector)
    detector.preprocess = Preprocess(scale_to=None if side == image_size else side)
    return detector


class Entry:
    def __init__(
        self,
        model: str | Path | nn.Module,
        defense: defenses.DefenseSpec = "none",
        options: Mapping[str, Any] | None = None,
        *,
        dataset: Dataset | None = None,
        checkpoint: str | Path | None = None,
        fake_class: FakeClass = None,
        returns: str | None = None,
        resize: int | None = None,
        crop: int | None = None,
    ) -> None:
        if returns not in (None, *logits.STATED):
            raise UserError(f"--returns is logits or probabilities, not {returns!r}.")
        factory = defenses.factory(defense, options or {})
        trained = str(defense) if defenses.is_trained(defense) else ""
        self.detector = _detector(model, dataset, checkpoint, fake_class, trained)
        if dataset and dataset.spec.own_size:
            self.detector = _at_own_size(self.detector, dataset.spec.image_size)
        self.returns: Any = returns
        self.options, self.model_name, self.defense_name = options, self.detector.name, factory.name
        if self.detector.defense:
            after = "" if trained or defense == "none" else f" + {factory.name}"
            self.defense_name = self.detector.defense + after

        self.preprocess = self.detector.preprocess
        if sizes := {k: v for k, v in (("resize", resize), ("crop", crop)) if v is not None}:
            flags = " and ".join(f"--{key}" for key in sizes)
            if self.detector.is_classifier:
                raise UserError(
                    f"This classifier takes no {flags}; its rule is: {self.preprocess}."
                )
            self.preprocess = validated(Preprocess, self.preprocess.model_dump() | sizes, flags)
            if self.preprocess != self.detector.preprocess:
                self.model_name += f" ({', '.join(f'{k} {v}' for k, v in sizes.items())})"
        with torch.inference_mode(False):
            self.defense = factory.around(self.detector)
        self.defended = self.defense is not self.detector
        self.needs_calibration = self.defended and bool(self.defense.offers("calibrate"))

    @contextmanager
    def running(
        self, device: torch.device, shape: Shape, validation: Selection | None = None
    ) -> Iterator[str]:
        """Make both modules give logits for images of about this shape, and hand them back as they
        came. Yields what calibration found, as JSON."""
        both = nn.ModuleList([self.detector, self.defense])
        modes = {part: part.training for part in both.modules() if hasattr(part, "training")}
        home = next((t.device for t in (*both.parameters(), *both.buffers())), device)
        with ExitStack() as stack:
            for context in (
                devices.exact(device),
                devices.keeping_freed_memory(),
                randomness.seeded(0),
            ):
                stack.enter_context(context)
            for part, training in modes.items():
                stack.callback(setattr, part, "training", training)
            stack.enter_context(tensors.replaced(list(both.modules()), tensors.fit_for_autograd))
            if device != home or device.type != "cpu":
                stack.callback(both.to, home)
                both.to(device)
            both.eval()

            # Beside a defense of the user's own, --returns may be meant for either of the two.
            alone = not self.defended or bool(self.defense.version)
            who, record = f"The model {self.detector.name}", None
            stack.callback(survey.adapt(self.detector, shape, device, who, self.returns, alone))
            if self.defended:
                if validation is not None:
                    record = defenses.calibrate(self.defense, validation, device)
                    self.defense.to(device).eval()
                who, stated = f"The defense {self.defense_name}", None if alone else self.returns
                stack.callback(
                    survey.adapt(self.defense, shape, device, who, stated, False, is_detector=False)
                )
            if self.returns and self.returns not in (
                self.detector.form.kind,
                self.defense.form.kind,
            ):
                raise UserError(f"--returns is {self.returns}, but this entry's scores are not.")
            yield json.dumps(record, default=str)
