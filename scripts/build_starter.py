"""Build the `starter` dataset: crops of photographs against the same crops after an autoencoder.

    python scripts/build_starter.py build/starter

Needs Debian's apt-get and dpkg, and diffusers. Writes two copies that share their validation and
test images: `shipped`, which goes into the package, and `full`, whose larger training split the
shipped NPR weights are trained on.
"""

import io
import json
import subprocess
import sys
import tomllib
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from diffusers import AutoencoderKL
from PIL import Image, ImageEnhance, ImageOps

CREDITS = Path(__file__).parents[1] / "benchmark/aigibench/data/starter/credits.toml"
AUTOENCODER = "stabilityai/sd-vae-ft-mse"
REVISION = "31f26fdeee1355a5c34592e401dd41e45d25a493"
CROP = 32
# Pairs of crops per view.
SHIPPED_PAIRS = {"train": 24, "validation": 50, "test": 50}
FULL_PAIRS = 300
# In grey levels. A blown-out sky looks the same in both classes, so flat crops are left out.
MIN_CONTRAST = 3.0

Row = dict[str, Any]


class View(NamedTuple):
    """One way to present a photograph. It comes before the autoencoder, so both classes have it."""

    short_side: int
    colours: tuple[int, int, int] = (0, 1, 2)
    edit: Callable[[Image.Image], Image.Image] = Image.Image.copy


def saturated(factor: float) -> Callable[[Image.Image], Image.Image]:
    return lambda image: ImageEnhance.Color(image).enhance(factor)


# Small enough that even the smallest photograph, of 300 px, loses the marks of its own codec.
PLAIN = View(192)
# Ten photographs are little to learn from, so the full training split has more views of each.
MORE_VIEWS = [
    View(128, (2, 0, 1), saturated(1.5)),
    View(160, (0, 2, 1), saturated(0.3)),
    View(176, (2, 1, 0), saturated(2)),
    View(208, (1, 0, 2), saturated(0.5)),
    View(224, (1, 2, 0)),
    View(256, edit=saturated(0.7)),
]


def unpack(package: str, folder: Path) -> Path:
    """Download a package and return the folder of its files."""
    kind, name = package.split(":")
    folder = folder / name
    files = folder / "files"
    if not files.exists():
        folder.mkdir(parents=True, exist_ok=True)
        if kind == "debian":
            subprocess.run(["apt-get", "download", name], cwd=folder, check=True)
            subprocess.run(["dpkg", "-x", next(folder.glob("*.deb")), files], check=True)
        else:
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
            subprocess.run([*pip, name], cwd=folder, check=True)
            zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(files)
    return files


def scaled(path: Path, view: View) -> np.ndarray:
    """The photograph, shrunk to hide its JPEG blocks, with sides the autoencoder accepts."""
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    factor = min(1, view.short_side / min(image.size))
    width, height = (round(side * factor) for side in image.size)
    pixels = np.array(view.edit(image.resize((width, height), Image.Resampling.LANCZOS)))
    return pixels[: height // 8 * 8, : width // 8 * 8, list(view.colours)]


@torch.no_grad()
def reconstructed(pixels: np.ndarray, autoencoder: torch.nn.Module) -> np.ndarray:
    x = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 127.5 - 1
    y = autoencoder(x, sample_posterior=False).sample[0]
    return ((y + 1) * 127.5).round().clamp(0, 255).byte().permute(1, 2, 0).numpy()


def as_png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", optimize=True)
    return file.getvalue()


def crops(name: str, real: np.ndarray, fake: np.ndarray, pairs: int) -> list[Row]:
    """Rows for `pairs` random windows, each cut from both versions and stored as PNG."""
    height, width = (side - CROP + 1 for side in real.shape[:2])
    rows: list[Row] = []
    for corner in np.random.RandomState(zlib.crc32(name.encode())).permutation(height * width):
        top, left = divmod(corner, width)
        window = np.s_[top : top + CROP, left : left + CROP]
        if real[window].mean(2).std() < MIN_CONTRAST:
            continue
        for label, pixels in enumerate((real, fake)):
            path = f"{name}/{top}-{left}-{('real', 'fake')[label]}.png"
            rows.append({"image": {"bytes": as_png(pixels[window]), "path": path}, "label": label})
        if len(rows) == 2 * pairs:
            break
    return rows


def write(rows: list[Row], path: Path) -> None:
    features = {
        "image": {"_type": "Image"},
        "label": {"names": ["real", "fake"], "_type": "ClassLabel"},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), path, compression="zstd")


def main(output: Path) -> None:
    autoencoder = AutoencoderKL.from_pretrained(AUTOENCODER, revision=REVISION).eval()
    photographs = tomllib.loads(CREDITS.read_text(encoding="utf-8"))["photograph"]
    for split, pairs in SHIPPED_PAIRS.items():
        shipped, full = [], []
        for photograph in (p for p in photographs if p["split"] == split):
            files = unpack(photograph["package"], output / "packages")
            path = next(files.rglob(photograph["file"]))
            print(split, path.name, flush=True)
            for view in [PLAIN, *MORE_VIEWS] if split == "train" else [PLAIN]:
                real = scaled(path, view)
                versions = real, reconstructed(real, autoencoder)
                if view == PLAIN:
                    shipped += crops(path.stem, *versions, pairs)
                if split == "train":
                    full += crops(f"{path.stem}-{view.short_side}", *versions, FULL_PAIRS)
        write(shipped, output / "shipped" / f"{split}.parquet")
        write(full or shipped, output / "full" / f"{split}.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
