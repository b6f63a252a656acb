"""Give an attack the whole files of some images, and read changed files as the detector would."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from aigibench.attacks.whole_files import Files
from aigibench.data import pixels
from aigibench.data.decode import Preprocess
from aigibench.data.selection import Selection, as_tensor
from aigibench.engine.judge import IllegalCandidate
from aigibench.threat_model import Linf, ThreatModel
from aigibench.wrappers.batch import Batch

_HELD_BYTES = 2**24


def _read(
    rule: Preprocess | None,
    threat: ThreatModel,
    device: torch.device,
    changed: Tensor,
    before: Tensor | None,
) -> Tensor:
    if changed.dtype != torch.uint8:
        raise IllegalCandidate(f"A file has 8-bit values, not {changed.dtype}.")
    if before is not None:
        delta = changed.maximum(before) - changed.minimum(before)
        moved = (
            delta.max() if isinstance(threat.norm, Linf) else threat.norm.distance(delta.float())
        )
        if moved.max() / 255 > threat.eps + 1e-6:
            raise IllegalCandidate(f"A changed file is outside the budget, {threat}.")
    arrays = changed.permute(0, 2, 3, 1).numpy()
    if rule:
        scaled = (rule.scale(Image.fromarray(a)) if rule.tile or rule.resize else a for a in arrays)
        arrays = np.stack([rule.cropped(array) for array in scaled])
    return as_tensor(arrays).to(device)  # type: ignore[arg-type]


def _decoded(images: Selection, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
    entries = [images.entries[position] for position in batch.positions]
    for found in pixels.batches(entries, np.asarray, _HELD_BYTES, skip_broken=False):
        places = sorted(found)
        stacked = torch.from_numpy(np.stack([found[place] for place in places]))
        yield torch.tensor(places), stacked.permute(0, 3, 1, 2)


def craft(
    images: Selection,
    rule: Preprocess | None,
    threat_for: Callable[[torch.Size], ThreatModel],
    batch: Batch,
    candidates: Callable[[Files], Tensor],
) -> Tensor:
    """Without an input `rule`, the detector's images are the files."""
    as_they_are = [(torch.arange(len(batch)), (255 * batch.x).round().byte().cpu())]
    points = torch.empty_like(batch.x)
    for places, files in _decoded(images, batch) if rule else as_they_are:
        threat = threat_for(files.shape)
        read = partial(_read, rule, threat, points.device)
        points[places] = candidates(Files(batch[places], files, threat, read))
    return points
