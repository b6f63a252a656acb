"""From a file's bytes to the 8-bit RGB pixels that a detector is given."""

import io
from pathlib import Path
from typing import IO, Literal

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pydantic import BaseModel, PositiveInt

MAX_PIXELS = 120_000_000
# A PNG text key, for the input rule that a saved candidate has already been through.
PREPARED = "aigibench input rule"
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")


class BadImage(Exception):
    """An image that cannot be used; the message says why."""


class Preprocess(BaseModel, frozen=True, extra="forbid"):
    """A checkpoint's input rule, applied in this order. With no field set, nothing changes."""

    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None  # short side, or (H, W)
    resample: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bilinear"
    tile: bool = False  # repeat an image that is smaller than the crop
    crop: PositiveInt | None = None
    scale_to: PositiveInt | None = None  # inside the detector, so after any attack

    def __str__(self) -> str:
        steps = []
        if isinstance(self.resize, int):
            steps.append(f"short side to {self.resize}")
        elif self.resize:
            steps.append("resize to {}x{}".format(*self.resize))
        if self.resample != "bilinear":
            steps.append(self.resample)
        if self.tile:
            steps.append("tile if small")
        if self.crop:
            steps.append(f"centre crop {self.crop}")
        if self.scale_to:
            steps.append(f"scaled to {self.scale_to} inside the model")
        return ", ".join(steps) or "own size"

    def scale(self, image: Image.Image) -> np.ndarray:
        """Everything before the crop, as `(H,W,3)`."""
        if self.resize and image.info.get(PREPARED) != str(self):
            if isinstance(self.resize, int):
                short = min(image.size)
                width, height = (self.resize * side // short for side in image.size)
            else:
                height, width = self.resize
            _check_size(width, height)
            image = image.resize((width, height), Image.Resampling[self.resample.upper()])
        pixels = np.asarray(image)
        if self.crop and min(image.size) < self.crop:
            if not self.tile:
                size = f"{image.width}x{image.height}"
                raise BadImage(f"it is {size}, smaller than the model's {self.crop} px crop")
            _check_size(*(max(side, self.crop) for side in image.size))
            pixels = np.tile(pixels, [-(-self.crop // side) for side in pixels.shape[:2]] + [1])
        return pixels

    def __call__(self, image: Image.Image) -> np.ndarray:
        return self.cropped(self.scale(image))

    def cropped(self, pixels: np.ndarray) -> np.ndarray:
        if not self.crop:
            return pixels
        # torchvision's offsets, which the detectors' authors use.
        top, left = (round((side - self.crop) / 2) for side in pixels.shape[:2])
        return pixels[top : top + self.crop, left : left + self.crop].copy()


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadImage(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def pixels_in(file: Path | IO[bytes]) -> int:
    """As its header says, or 0 if it has none that can be read."""
    try:
        with Image.open(file, formats=_FORMATS) as image:
            return image.width * image.height
    except Image.DecompressionBombError:
        return MAX_PIXELS + 1
    except (OSError, SyntaxError, ValueError):
        return 0


def has_image_header(file: Path | IO[bytes]) -> bool:
    return pixels_in(file) > 0


def decode(content: bytes) -> tuple[Image.Image, str]:
    """The upright RGB image and its file format. Alpha and colour profiles are dropped."""
    if not content:
        raise BadImage("the file is empty")
    try:
        file = Image.open(io.BytesIO(content), formats=_FORMATS)
        _check_size(*file.size)
        file.load()
        ImageOps.exif_transpose(file, in_place=True)
    except UnidentifiedImageError:
        raise BadImage(f"it is not an image in one of {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise BadImage(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise BadImage(f"it is damaged or cut off ({error})") from None
    image: Image.Image = file
    if image.mode.startswith("I;16") or (image.mode, file.format) == ("I", "PPM"):
        # Pillow would clip these. Keep the high byte, as it does for 16-bit colour.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise BadImage("it holds 32-bit values, whose range is unknown")
    image.info.pop("transparency", None)
    image = image if image.mode == "RGB" else image.convert("RGB")
    return image, "JPEG" if file.format == "MPO" else str(file.format)
