"""From files to pixels."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from aigibench import UserError, detect, evaluate
from aigibench.data.decode import BadImage, Preprocess, decode
from toys import BRIGHTNESS, Brightness, encoded, noise, picture, write

RGB = noise(0, 6, 10)
GREY = RGB[..., 0]


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(RGB).copy(), exif=exif)


def palette():
    image = Image.fromarray(np.arange(60, dtype=np.uint8).reshape(6, 10))
    image.putpalette(RGB.tobytes())
    return encoded(image, transparency=bytes(range(60)))


def cmyk():
    inks = np.dstack([255 - RGB, np.zeros_like(GREY)])
    return encoded(Image.frombytes("CMYK", (10, 6), inks.tobytes()), "TIFF")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (encoded(GREY), np.dstack([GREY] * 3)),
        (encoded(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
        (encoded(GREY.astype(np.uint16) * 257, "TIFF"), np.dstack([GREY] * 3)),
        (encoded(np.dstack([RGB, GREY])), RGB),
        (palette(), RGB),
        (cmyk(), RGB),
        (rotated(), RGB),
        (encoded(RGB, "WEBP", lossless=True), RGB),
        (encoded(RGB, "BMP"), RGB),
    ],
    ids=["grey", "16-bit", "16-bit TIFF", "RGBA", "palette", "CMYK", "EXIF", "WebP", "BMP"],
)
def test_each_kind_of_file_becomes_the_right_rgb(content, expected):
    assert np.array_equal(decode(content)[0], expected)
    (answer,) = detect(write("misnamed.JPG", content), Brightness())
    assert answer["logit"] == pytest.approx(expected.mean() / 255 - 0.5, abs=1e-6)


def bomb(width, height):
    png = encoded(RGB)
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


BROKEN = {
    "empty": (b"", "empty"),
    "half-png": (picture(99, 1, 64)[:3000], "cut off"),
    "half-jpeg": (picture(99, 1, 64, "JPEG")[:900], "cut off"),
    "page": (b"<html>", "not an image"),
    "large": (bomb(11_000, 11_000), "over the limit of 120,000,000 pixels"),
    "bomb": (bomb(60_000, 60_000), "over the limit of 120,000,000 pixels"),
    "float": (encoded(GREY.astype(np.float32), "TIFF"), "32-bit"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_images_are_named_first_and_skipped_on_request(name, cli):
    content, cause = BROKEN[name]
    for i in range(9):
        write(f"images/{('real', 'fake')[i % 2]}/{i}.png", picture(i, i % 2))
    write(f"images/fake/{name}.png", content)
    for command in ("eval --attacks clean --json --dataset images", "detect --json images"):
        code, _, err = cli(command, "--model", BRIGHTNESS)
        assert code == 2 and f"fake/{name}.png" in err and cause in err and "--skip-broken" in err
    assert not Path("aigibench-results").exists()
    found = cli(
        "eval --attacks clean --json --dataset images --skip-broken --model", BRIGHTNESS
    ).json
    assert (found["n"], found["skipped"], found["accuracy"]) == (9, 1, {"clean": 1})
    assert len(cli("detect --json images --skip-broken --model", BRIGHTNESS).json) == 9


@given(
    st.integers(12, 60), st.integers(12, 60), st.none() | st.integers(12, 30), st.integers(1, 12)
)
def test_resize_and_crop_are_torchvisions(height, width, resize, crop):
    image = Image.fromarray(noise(1, height, width))
    expected = transforms.CenterCrop(crop)(transforms.Resize(resize)(image) if resize else image)
    assert np.array_equal(Preprocess(resize=resize, crop=crop)(image), expected)


def test_small_images_are_tiled_only_if_the_card_says_so():
    with pytest.raises(BadImage, match="10x6, smaller than the model's 12 px crop"):
        Preprocess(crop=12)(Image.fromarray(RGB))
    assert np.array_equal(Preprocess(crop=12, tile=True)(Image.fromarray(RGB))[6:, 6:], RGB[:, :6])


def test_mixed_sizes_score_as_they_do_alone():
    class Sized(torch.nn.Module):
        def forward(self, x):
            return x[:, 0, -1, -1] - 0.5 + 100 * x.shape[2] + x.shape[3]

    expected = {}
    for i, (height, width) in enumerate([(1, 1), (7, 9), (9, 7), (7, 9), (33, 2), (64, 65)]):
        pixels = noise(i, height, width)
        name = f"{('real', 'fake')[i % 2]}/{i}.png"
        write(f"images/{name}", encoded(pixels))
        expected[name] = pixels[-1, -1, 0] / 255 - 0.5 + 100 * height + width
    result = evaluate(Sized(), dataset="images", protocol="quick")
    scores = {row.image: row.score for row in result.rows if row.attack == "clean"}
    assert scores == pytest.approx(expected, abs=1e-3)
    found = {a["path"].removeprefix("images/"): a["logit"] for a in detect("images", Sized())}
    assert found == scores


def test_an_image_too_large_to_attack_asks_for_a_crop():
    write("images/real/large.png", encoded(np.zeros((2049, 2048), np.uint8)))
    with pytest.raises(UserError, match=r"large.png is 2048x2049.*--crop"):
        evaluate(Brightness(), dataset="images")
    assert evaluate(Brightness(), dataset="images", crop=32, attacks="clean").n == 1
