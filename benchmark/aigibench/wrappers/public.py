"""Public detectors, which an attacker can download in the place of the entry's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from aigibench.adapter import survey
from aigibench.data.decode import BadImage
from aigibench.data.selection import as_tensor
from aigibench.entries.detector import Detector
from aigibench.entries.models import load_model
from aigibench.errors import UserError
from aigibench.progress import quietly
from aigibench.wrappers.accelerate import accelerate
from aigibench.wrappers.batch import Batch
from aigibench.wrappers.checked import CheckedModule
from aigibench.wrappers.margin import MarginModel
from aigibench.wrappers.models import Models

_BLENDS = 7
_SATURATED = 12  # beyond this logit, a probability may have lost its digits


class Unavailable(UserError):
    """They cannot be loaded, so the attacks that need them cannot run."""

    def __init__(self, reason: str, detail: object = "") -> None:
        super().__init__(f"{reason} {detail}".strip())
        self.reason = reason


@dataclass(frozen=True)
class Ensemble:
    name: str
    members: list[MarginModel]

    def gradients(self, points: Tensor, batch: Batch) -> Iterator[Tensor]:
        """These are no queries of the entry, so they are not counted."""
        return (member.gradient(points, batch.afresh())[1] for member in self.members)


def _views(detector: Detector, x: Tensor) -> Iterator[Tensor]:
    """The images as they are, and as a wrapper with this detector's input rule sees them."""
    yield x
    files = map(Image.fromarray, (255 * x).round().byte().permute(0, 2, 3, 1).cpu().numpy())
    yield as_tensor([np.asarray(detector.preprocess(file)) for file in files]).to(x.device)


@torch.no_grad()
def _is_the_entry(detector: Detector, x: Tensor, answers: Tensor) -> bool:
    """By its answers, which are the same in any file format and behind any service. A threshold
    may have shifted them all."""
    try:
        for view in _views(detector, x):
            logits = torch.cat([detector(part) for part in view.split(4)]).double().cpu()
            for usable in (answers.isfinite(), answers.abs() < _SATURATED):
                ours, theirs = logits[usable], answers[usable]
                if len(ours.unique()) > 2 and (ours - theirs).std() < 0.01 * ours.std():
                    return True
    except (BadImage, RuntimeError):  # it cannot take these images, so it is not what did
        pass
    return False


def load(names: Sequence[str], side: int, models: Models) -> Ensemble:
    """Without the entry's own detector. Each is checked on images of this side."""
    entry, batcher = models.checked_detector, models.defense.batcher
    real, fake = entry.probe[entry.logits.argmin()], entry.probe[entry.logits.argmax()]
    blends = torch.stack([real.lerp(fake, i / (_BLENDS - 1)) for i in range(_BLENDS)])
    answers, members = entry.seeded(blends := (255 * blends).round() / 255), {}
    for name in names:
        try:
            with quietly():
                detector = load_model(name).requires_grad_(False).to(batcher.device)
        except UserError as error:
            reason = f"The attack needs the public detector {name}, which could not be loaded."
            raise Unavailable(reason, error) from None
        survey.adapt(detector, (side, side), batcher.device, name)
        if not _is_the_entry(detector, blends, answers):
            probe = survey.synthetic(range(2, 4), (side, side)).to(batcher.device)
            checked = CheckedModule(detector, probe, name)
            model = MarginModel(checked, detector, batcher)
            members[name] = replace(model, forward=accelerate(checked)[0])
    if not members:
        raise Unavailable("The protocol names no public detector but the entry's own.")
    return Ensemble(" + ".join(members), list(members.values()))
