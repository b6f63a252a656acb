"""Long work shows signs of life, and a kill loses little of it."""

import re
import time

import pytest

from aigibench import evaluate, files, progress, query
from aigibench.engine import pace
from toys import Around, Linear, images, verdicts, write

SHORT = "cw.rounds = 1\napgd.steps = 5\nfab.steps = 5\nsquare.queries = 50\npaths.points = 2"


class Clock:
    """Stands in for the real one: each image that the model sees takes a tenth of a second."""

    def __init__(self, monkeypatch):
        self.now, self.stop = 0.0, float("inf")
        monkeypatch.setattr(time, "perf_counter", lambda: self.now)

    def model(self):
        return Around(Linear(), lambda m, x: self.tick(len(x)) or m(x))

    def tick(self, images):
        self.now += images / 10
        if self.now > self.stop:
            raise KeyboardInterrupt


@pytest.mark.parametrize("attacks", ["cw", "aa", "worst_case"])
def test_a_kill_loses_at_most_a_minute(attacks, monkeypatch):
    monkeypatch.setattr("aigibench.entries.fingerprint.code", lambda *a, **k: "")  # not the clock's
    clock = Clock(monkeypatch)
    settings = {"dataset": images(100), "attacks": attacks, "protocol": write("short.toml", SHORT)}
    expected, whole = evaluate(clock.model(), results="whole", **settings), clock.now
    clock.now = 0
    evaluate(clock.model(), dry_run=True, **settings)
    checks = clock.now
    assert whole > 8 * pace.SECONDS

    clock.now, clock.stop = 0, 0.6 * whole
    with pytest.raises(KeyboardInterrupt):
        evaluate(clock.model(), **settings)
    assert attacks != "cw" or 40 < len(query("FROM images WHERE attack = 'cw'")) < 100
    clock.stop = float("inf")
    assert verdicts(evaluate(clock.model(), **settings)) == verdicts(expected)
    assert clock.now - checks < whole + 60
    assert not list((files.cache() / "unfinished").iterdir())


def test_redirected_output_gets_lines_and_no_bar_is_full_before_its_work_is_done(cli, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    text = "import time\nfrom toys import *\n"
    write(
        "slow.py",
        text + "build = lambda: Around(Linear(32), lambda m, x: time.sleep(0.002) or m(x))",
    )
    protocol = write("short.toml", SHORT)
    code, _, err = cli(
        f"eval --model slow.py:build -n 8 --eps 0.001 --attacks cw,worst_case --protocol {protocol}"
    )
    lines = re.findall(r"^\[0:00:\d\d\] (.*)", err, re.MULTILINE)
    assert code == 0 and "checking and calibrating" in lines and "trials 0%" in lines
    shares = [int(share) for line in lines for share in re.findall(r"^cw (\d+)%", line)]
    assert shares == sorted(shares) and len(set(shares)) > 5 and max(shares) < 100
    assert any(line.startswith("worst_case (descent") for line in lines)
