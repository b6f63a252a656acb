"""Find the class scores in whatever a module returns."""

import dataclasses
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aigibench.errors import UserError

_KEYS = ("logits", "logit")


class Unreadable(UserError):
    """An output that holds no scores, or several sets of them."""


def _is_number(value: Any) -> bool:
    return isinstance(value, Number | np.generic) or getattr(value, "ndim", None) == 0


def _tensors(output: Any, images: int) -> Iterator[Tensor]:
    """In a tuple, list, mapping or dataclass. A member called `logits` stands for the whole."""
    if isinstance(output, Tensor):
        yield output
        return
    if dataclasses.is_dataclass(output) and not isinstance(output, Mapping):
        output = vars(output)
    named = [
        output.get(key) if isinstance(output, Mapping) else getattr(output, key, None)
        for key in _KEYS
    ]
    if members := [member for member in named if member is not None][:1]:
        yield from _tensors(members[0], images)
    elif isinstance(output, np.ndarray | np.generic | Number):
        yield torch.tensor(output)
    elif isinstance(output, list) and len(output) == images and all(map(_is_number, output)):
        yield torch.stack([torch.as_tensor(value) for value in output])
    elif isinstance(output, Mapping | tuple | list):
        for member in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors(member, images)


def candidates(output: Any, images: int) -> dict[int, Tensor]:
    """Each tensor with one row of numbers per image, as `(N,K)`, by its place in the output."""
    found = {}
    for place, tensor in enumerate(_tensors(output, images)):
        rows = tensor[None] if images == 1 and tensor.shape[:1] != (1,) else tensor
        if rows.shape[:1] == (images,) and sum(side > 1 for side in rows.shape[1:]) <= 1:
            found[place] = rows.reshape(images, -1)
    return found


def _follows_from(derived: Tensor, logits: Tensor) -> bool:
    """Whether `derived` is only the probabilities of `logits`."""
    forms = logits.sigmoid(), logits.softmax(1), logits.softmax(1)[:, -1:]
    return any(f.shape == derived.shape and torch.allclose(f, derived, atol=1e-3) for f in forms)


def place_of_scores(output: Any, images: int) -> int:
    """The narrowest tensor is meant: beside it, models return features or probabilities."""
    if not (found := candidates(output, images)):
        shapes = " and ".join(str(tuple(t.shape)) for t in _tensors(output, images))
        what = f"the shape {shapes}" if shapes else f"a {type(output).__name__} without tensors"
        raise Unreadable(
            f"For {images} images it returned {what}. It must return a tensor with a row of "
            "scores for each image, shaped (N,) or (N, classes)."
        )
    floats = {place: t for place, t in found.items() if t.is_floating_point()} or found
    width = max(2, min(tensor.shape[1] for tensor in floats.values()))
    narrow = {place: t.double() for place, t in floats.items() if t.shape[1] <= width}
    places = [
        place
        for place, tensor in narrow.items()
        if not any(_follows_from(tensor, narrow[other]) for other in narrow.keys() - {place})
    ]
    if len(places) != 1:
        raise Unreadable(
            f"It returns {len(narrow)} tensors that could each be its scores. Wrap it so that it "
            "returns the one that decides, alone or under the key 'logits'."
        )
    return places[0]


def scores(output: Any, images: int, place: int | None = None) -> Tensor:
    """`(N,K)`, in at least float32."""
    if isinstance(output, Tensor) and output.ndim <= 2 and output.shape[:1] == (images,):
        chosen = output.reshape(images, -1)
    else:
        found = candidates(output, images)
        chosen = found[place if place in found else place_of_scores(output, images)]
    return chosen if chosen.dtype == torch.float64 else chosen.float()
