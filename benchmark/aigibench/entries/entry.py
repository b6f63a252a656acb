"""An entry: a detector with a defense around it."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from aigibench import devices, randomness
from aigibench.adapter import logits, survey, tensors
from aigibench.adapter.black_box import BlackBox
from aigibench.adapter.classes import FakeClass
from aigibench.adapter.module import unwrapped
from aigibench.data.dataset import Dataset
from aigibench.data.decode import Preprocess
from aigibench.data.selection import Selection, Shape
from aigibench.entries import cards, defenses, models, thresholds, zoo
from aigibench.entries.detector import Detector
from aigibench.errors import UserError, validated

# A name, a module, or a function from a list of Pillow images to their scores.
ModelSpec = str | Path | nn.Module | Callable[..., Any]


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
    if not callable(network := unwrapped(model)) or isinstance(network, type):
        raise UserError(
            f"The model must be a name, an nn.Module or a function, not {type(model).__name__}."
        )
    if checkpoint is not None:
        raise UserError("`checkpoint` goes with a model's name, not with a module.")
    name = getattr(network, "__name__", type(network).__name__)
    detector = network if isinstance(network, Detector) else models.as_detector(network, name)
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
        model: ModelSpec,
        defense: defenses.DefenseSpec = "none",
        options: Mapping[str, Any] | None = None,
        *,
        dataset: Dataset | None = None,
        checkpoint: str | Path | None = None,
        fake_class: FakeClass = None,
        returns: str | None = None,
        resize: int | None = None,
        crop: int | None = None,
        threshold: float | None = None,
        fpr: float | None = None,
    ) -> None:
        thresholds.check(threshold, fpr)
        self.threshold, self.fpr = threshold, fpr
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
        if threshold is not None or fpr:
            self.model_name += f" (FPR {fpr:g})" if fpr else f" (threshold {threshold:g})"
        network = self.detector.network
        self.black_box = network if isinstance(network, BlackBox) else None
        with torch.inference_mode(False):
            self.defense = factory.around(self.detector)
        self.defended = self.defense is not self.detector
        self.needs_calibration = bool(fpr or (self.defended and self.defense.offers("calibrate")))

    def _adapt_detector(
        self, stack: ExitStack, device: torch.device, shape: Shape, reals: Selection | None
    ) -> None:
        """Beside a defense of the user's own, --returns may be meant for either of the two. With
        a threshold and no defense, every reading of the scores gives the same answers."""
        detector, stated = self.detector, self.returns
        insist = not self.defended or bool(self.defense.version)
        if (is_cut := self.threshold is not None or self.fpr) and not (stated or self.defended):
            stated, insist = "logits", False
        stack.callback(
            survey.adapt(detector, shape, device, f"The model {detector.name}", stated, insist)
        )
        if not (is_cut or stated):
            thresholds.check_scale(detector, shape, device)
        if self.threshold is not None:
            cut = thresholds.as_logit(detector, self.threshold)
        else:
            cut = thresholds.for_fpr(detector, reals, self.fpr, device) if self.fpr and reals else 0
        detector.form = replace(detector.form, threshold=cut)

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

            alone = not self.defended or bool(self.defense.version)
            record = None
            self._adapt_detector(stack, device, shape, validation)
            if self.defended:
                if validation is not None and self.defense.offers("calibrate"):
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
            if self.fpr:
                record = {"threshold as a logit": self.detector.form.threshold, "defense": record}
            yield json.dumps(record, default=str)
