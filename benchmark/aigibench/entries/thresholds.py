"""Where a detector's scores are cut into real and fake, if that is not at their middle."""

import math

import torch

from aigibench.adapter import logits, survey
from aigibench.adapter.black_box import Function
from aigibench.data.selection import Selection, Shape
from aigibench.entries.detector import Detector
from aigibench.errors import UserError

_PIXELS = 2**17  # in one call


def check(threshold: object, fpr: object) -> None:
    if threshold is not None and fpr is not None:
        raise UserError("Give --threshold or --fpr, not both.")
    if not (threshold is None or (isinstance(threshold, int | float) and math.isfinite(threshold))):
        raise UserError(f"--threshold must be a number, not {threshold!r}.")
    if not (fpr is None or (isinstance(fpr, float) and 0 < fpr < 1)):
        raise UserError(f"--fpr is a share between 0 and 1, such as 0.01, not {fpr!r}.")


def check_scale(detector: Detector, shape: Shape, device: torch.device) -> None:
    """Services often score from 0 to 100. Read as logits, that would call everything fake."""
    is_raw = detector.form.kind == "logits" and len(detector.form.mask or ()) == 1
    if is_raw and isinstance(detector.network, Function):
        images = (survey.synthetic(range(i, i + 1), shape).to(device) for i in range(8))
        if all(0 <= detector.network(x).item() <= 100 for x in images):
            raise UserError(
                f"{detector.name} only gave scores from 0 to 100. Say with --threshold where fake "
                "begins, or pass --returns logits if that is at 0."
            )


def as_logit(detector: Detector, threshold: float) -> float:
    """From the model's own scale. With several classes, that is of the fake ones together."""
    kind, mask = detector.form.kind, detector.form.mask or (True,)
    if kind in ("labels", "signed"):
        raise UserError(f"{detector.name} returns neither logits nor probabilities to --threshold.")
    if kind == "probabilities" and not 0 < threshold < 1:
        raise UserError(
            f"{detector.name} returns probabilities, so --threshold is between 0 and 1."
        )
    score = torch.tensor([[threshold]], dtype=torch.float64)
    return logits.read(score, kind, mask if len(mask) == 1 else (True,), [], detector.name).item()


@torch.no_grad()
def for_fpr(detector: Detector, validation: Selection, fpr: float, device: torch.device) -> float:
    """The logit that a new real image exceeds with a chance of at most `fpr` (split conformal)."""
    reals = [i for i, image in enumerate(validation.entries) if image.label == 0]
    if not (allowed := math.floor(fpr * (len(reals) + 1) + 1e-9)):
        raise UserError(
            f"--fpr {fpr:g} needs at least {math.ceil(1 / fpr - 1e-9) - 1} real validation images, "
            f"and there are {len(reals)}. Give more, a larger --fpr, or a --threshold."
        )
    groups = validation.groups(reals, lambda shape: max(1, _PIXELS // math.prod(shape)))
    found = torch.cat([detector(validation.load(group).to(device)) for group in groups])
    return found.sort(descending=True).values[allowed - 1].item()
