"""Which of a module's outputs mean fake."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from aigibench.data import generators
from aigibench.data.names import FAKE, REAL, label_of
from aigibench.errors import UserError

# A flag for each output. A lone output has one flag, which says whether it is high for fakes.
Mask = tuple[bool, ...]
FakeClass = str | int | Sequence[str | int] | None

_KEYS = (
    *("id2label", "label_names", "class_names", "classes", "labels", "names"),
    *("class_to_idx", "label2id"),
)


def names_in(holder: Any) -> list[str]:
    """The class names in a mapping or a module's attributes, as the common libraries keep them."""
    places = holder, getattr(holder, "config", None), getattr(holder, "pretrained_cfg", None)
    for place in places:
        for key in _KEYS:
            names = place.get(key) if isinstance(place, Mapping) else getattr(place, key, None)
            if isinstance(names, Mapping) and all(isinstance(i, int) for i in names.values()):
                names = {index: name for name, index in names.items()}
            if isinstance(names, Mapping):
                names = [names.get(i, names.get(str(i))) for i in range(len(names))]
            if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names):
                return list(names)
    return []


def as_text(choice: FakeClass) -> str | None:
    """As `--fake-class` takes it."""
    if choice is None or isinstance(choice, str | int):
        return None if choice is None else str(choice)
    return ",".join(map(str, choice)) or None


def _meaning(label: str) -> int | None:
    return FAKE if generators.known(label) else label_of(label)


def _shown(labels: Sequence[str]) -> str:
    listed = ", ".join(f"{i}={label}" for i, label in enumerate(labels[:6]))
    return listed + ", ..." * (len(labels) > 6)


def _chosen(labels: Sequence[str], width: int, choice: str, who: str) -> Mask:
    if len(labels) == 1:  # the logit of the class that it names
        labels = ["other", labels[0]]
    labels = labels or [str(i) for i in range(max(2, width))]
    folded = [label.casefold() for label in labels]
    fake = set()
    for part in [choice] if choice.casefold() in folded else re.split(r"\s*,\s*", choice.strip()):
        named = {i for i, label in enumerate(folded) if label == part.casefold()}
        if not (named := named or {i for i in range(len(labels)) if str(i) == part}):
            raise UserError(f"{who} has no class {part!r}. Its classes are {_shown(labels)}.")
        fake |= named
    if len(fake) == len(labels):
        raise UserError(f"--fake-class names every class of {who}, which leaves none for real.")
    return (1 in fake,) if width == 1 else tuple(i in fake for i in range(width))


def fake_mask(
    labels: Sequence[str], width: int, choice: str | None, who: str, strict: bool
) -> Mask:
    """Unless `strict`, outputs whose names say nothing are (real, fake), or one that is fake's."""
    labels = labels if len(labels) in (width, max(2, width)) else ()
    if choice is not None:
        return _chosen(labels, width, choice, who)
    meanings = [_meaning(label) for label in labels]
    if len(labels) == width and None not in meanings and len(set(meanings)) == min(width, 2):
        return tuple(meaning == FAKE for meaning in meanings)
    usual = (REAL, FAKE)[-len(labels) :]
    if (
        width <= 2
        and not strict
        and all(m in (u, None) for m, u in zip(meanings, usual, strict=False))
    ):
        return (False, True)[-width:]
    lone = " For its one output, give 1 if a high value means fake and 0 if not." * (width == 1)
    said = f"The labels of {who} ({_shown(labels)}) do not say" if labels else ""
    said = said or f"{who} returns {width} scores per image, and nothing says"
    raise UserError(f"{said} which class is fake. Name one or several with --fake-class.{lone}")


def log_odds(logits: Tensor, mask: Mask) -> Tensor:
    """Of the fake classes against the rest."""
    if len(mask) <= 2:
        odds = logits[:, 0] if len(mask) == 1 else logits[:, 1] - logits[:, 0]
        return odds if mask[-1] else -odds
    fake = torch.tensor(mask, device=logits.device)
    return logits[:, fake].logsumexp(1) - logits[:, ~fake].logsumexp(1)
