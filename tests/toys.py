"""Small detectors whose robustness is known exactly, and images for them."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch import nn

from aigibench.adapter import survey
from aigibench.adapter.module import Adapter
from aigibench.wrappers.batch import Batch, Loaded
from aigibench.wrappers.batching import MicroBatcher
from aigibench.wrappers.checked import CheckedModule
from aigibench.wrappers.eot import margin_model

EPS = 8 / 255


class Linear(nn.Module):
    def __init__(self, side=8, gain=1.0):
        super().__init__()
        weight = torch.randn(3, side, side, generator=torch.Generator().manual_seed(1))
        self.weight = nn.Parameter(gain * weight)

    def forward(self, x):
        return ((x - 0.5) * self.weight).sum((1, 2, 3))


def images(n=40, side=8):
    """Of which `Linear` gets most right and about half provably so. Some pixels are 0 or 1."""
    generator = torch.Generator().manual_seed(2)
    labels = torch.arange(n) % 2
    x = torch.rand(n, 3, side, side, generator=generator) * 1.1 - 0.05
    direction = Linear(side).weight.detach()
    lead = (torch.rand(n, generator=generator) * 2.3 - 0.15) * EPS * direction.abs().sum()
    shift = (lead * (2 * labels - 1) - Linear(side)(x).detach()) / direction.square().sum()
    x = x + shift.view(-1, 1, 1, 1) * direction
    return (x.clamp(0, 1) * 255).round() / 255, labels


def provably_robust(x, labels, eps=EPS):
    """A linear model is weakest at one corner of the ball."""
    model = Linear(x.shape[-1]).double()
    sign = (2 * labels - 1).view(-1, 1, 1, 1)
    corner = (x.double() - eps * sign * model.weight.sign()).clamp(0, 1)
    return (model(corner) > 0) == labels.bool()


def small_cnn(seed=0):
    torch.manual_seed(seed)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, bias=False)]
    layers += [nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 4 * 4, 1)]
    model = nn.Sequential(*layers)
    for _ in range(30):
        model(images()[0])  # real running statistics
    return model.eval()


def self_labelled(model, n=24):
    x = images(n)[0]
    return x, (model(x).flatten() > 0).long()


class Around(nn.Module):
    """A module from a function of the detector and the images."""

    def __init__(self, detector, function):
        super().__init__()
        self.detector, self.function = detector, function

    def forward(self, x):
        return self.function(self.detector, x)


def checked(model, x):
    adapter = Adapter(model, "it")
    survey.adapt(adapter, tuple(x.shape[2:]), x.device, "it")
    return CheckedModule(adapter, x, "it")


def aim(model, x, y, draws=1):
    """A model's margins and a batch, as an attack is given them."""
    numbers = torch.arange(len(x))
    margins = margin_model(checked(model, x), MicroBatcher(x.device, 7), draws)
    return margins, Batch.of(Loaded(x, y.bool(), numbers, numbers))


def verdicts(result, attack=None):
    rows = [row for row in result.rows if attack in (None, row.attack)]
    return (
        [row.correct for row in rows]
        if attack
        else {(r.position, r.attack): r.correct for r in rows}
    )


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
        file, kind, **options
    )
    return file.getvalue()


def noise(seed, height=8, width=8):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_folder(root, n=12, names=("real", "fake")):
    """`images(n)` as PNG files."""
    for i, (x, label) in enumerate(zip(*images(n), strict=True)):
        pixels = (x * 255).round().byte().permute(1, 2, 0).numpy()
        write(Path(root, names[label], f"{i}.png"), encoded(pixels))
    return Path(root)


def linear_file():
    """`Linear` as a --model argument."""
    return f"{__file__}:Linear"


def table_bytes(contents, labels, names=None, arrow=False, **columns):
    """A table in the Hub's layout: Parquet with structs, or an Arrow stream with raw bytes."""
    image = contents if arrow else [{"bytes": content, "path": None} for content in contents]
    features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    metadata = {"huggingface": json.dumps(features)} if names else None
    table, file = (
        pa.table({"image": image, "label": labels, **columns}, metadata=metadata),
        io.BytesIO(),
    )
    if arrow:
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table, max_chunksize=3)
    else:
        pq.write_table(table, file, row_group_size=3)
    return file.getvalue()


def zip_bytes(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


class Brightness(nn.Module):
    """Takes any size. Bright is fake."""

    def forward(self, x):
        return x.mean((1, 2, 3)) - 0.5


def picture(seed, label, side=8, kind="PNG"):
    """A file that `Brightness` gets right."""
    return encoded(noise(seed, side, side) // 4 + 192 * label, kind)


BRIGHTNESS = f"{__file__}:Brightness"
