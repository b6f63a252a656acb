"""Peak memory, measured in a new process, stays level as the work grows."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from toys import encoded, picture, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PROGRAM = """
import re, sys, torch, aigibench
from toys import Around, Brightness
noisy = lambda detector: Around(detector, lambda m, x: m(x + torch.randn_like(x) / 9))
aigibench.evaluate(Brightness(), {defense}, "images", {settings})
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def peak_megabytes(defense, settings):
    program = f"import sys; sys.path.append({str(Path(__file__).parent)!r})" + PROGRAM
    command = [sys.executable, "-c", program.format(defense=defense, settings=settings)]
    return int(subprocess.check_output(command)) / 1000


def write_images(count):
    for i in range(count):
        write(f"images/{('real', 'fake')[i % 2]}/{i}.jpg", picture(i, i % 2, 128, "JPEG"))


def test_ten_times_the_images():
    write_images(2000)  # 390 MB as floats
    few, many = (peak_megabytes("'none'", f"n={n}, attacks='pgd'") for n in (200, 2000))
    assert many - few < 80


def test_ten_times_the_draws():
    write_images(2)
    peaks = []
    for draws in (40, 400):  # one graph of 400 draws would take over 300 MB
        short = (
            "apgd.steps = 1\npaths = { steps = 1, points = 1 }\nadapt2 = { steps = 1, rounds = 1 }"
        )
        write("short.toml", f"draws = {draws}\nsquare.queries = 1\n{short}")
        peaks.append(peak_megabytes("noisy", "n=1, attacks='adaptive', protocol='short.toml'"))
    assert peaks[1] - peaks[0] < 40


def test_detect_holds_one_large_photo_at_a_time(monkeypatch):
    program = f"import sys; sys.path.append({str(Path(__file__).parent)!r})" + PROGRAM
    call = re.sub("aigibench.evaluate.*", "aigibench.detect('photos', Brightness())", program)

    def peak(count):
        for i in range(count):
            photo = Image.new("RGB", (6000, 4000), (i, 0, 0))  # 288 MB as floats
            write(f"photos/{i}.jpg", encoded(photo, "JPEG"))
        return int(subprocess.check_output([sys.executable, "-c", call])) / 1000

    with monkeypatch.context() as patch:
        # Or else glibc keeps some hundred MB of freed memory, from a photo that varies by run.
        patch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")
        few, many = peak(2), peak(6)
    assert many - few < 50
    assert peak(6) < 2000
