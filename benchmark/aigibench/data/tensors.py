"""Images that the caller already holds as tensors."""

from typing import Any

import torch

from aigibench.data.index import content_id
from aigibench.data.selection import Selection
from aigibench.data.sources import ImageRef
from aigibench.errors import UserError, blaming


def from_tensors(images: Any, labels: Any) -> Selection:
    """The images as they are and in the caller's order."""
    with blaming("The dataset must be a pair of tensors, (images, labels)"):
        x, y = torch.as_tensor(images).detach().cpu(), torch.as_tensor(labels).cpu().flatten()
    if x.ndim != 4 or x.shape[1] != 3 or not len(x):
        raise UserError(f"Images must have the shape (N,3,H,W), not {tuple(x.shape)}.")
    low, high = x.min().item(), x.max().item()
    if not (x.is_floating_point() and 0 <= low <= high <= 1):
        advice = "Divide them by 255" if low >= 0 else "Leave normalisation to the model"
        raise UserError(f"Images must be floats in [0,1], but span [{low:g}, {high:g}]. {advice}.")
    if len(y) != len(x) or not ((y == 0) | (y == 1)).all():
        raise UserError(f"Give {len(x)} labels, one per image: 0 for real and 1 for fake.")
    x = x.float()
    entries = [
        ImageRef(f"image {i}", int(y[i]), "", "", id=content_id(x[i].numpy().tobytes()))
        for i in range(len(x))
    ]
    digest = content_id(repr((tuple(x.shape), entries)).encode())
    shapes = [(x.shape[2], x.shape[3])] * len(entries)
    return Selection(digest, entries, shapes, lambda positions: x[list(positions)].contiguous())
