"""One seed gives one set of verdicts, however the work is split. Nothing stale is reused."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from aigibench import columns, evaluate, protocols, query
from toys import Around, Linear, images, linear_file, verdicts, write, write_folder

SHORT = """
cw = { rounds = 1, steps = 8 }
adapt2 = { rounds = 1, steps = 8 }
apgd = { steps = 5 }
fab = { steps = 5 }
square = { queries = 40 }
"""


def run(results, **settings):
    """A real network behind thresholds, so that verdicts hang on the exact candidates."""
    settings = {"n": 20, "protocol": write("short.toml", SHORT)} | settings
    return evaluate("npr", "trim", results=results, **settings)


def test_whole_sharded_extended_and_other_batch_sizes_agree():
    whole = run("whole")
    assert sum(0 < accuracy < 1 for accuracy in whole.accuracy.values()) >= 3

    others = [run("batches", batch_size=3)]
    assert [run("shards", shard=f"{i}/3").n for i in range(3)] == [7, 7, 6]
    assert query("SELECT n FROM leaderboard", "shards")["n"].tolist() == [20]
    prefix = run("extended", n=6)
    assert verdicts(prefix).items() <= verdicts(whole).items()
    for other in (*others, run("shards"), run("extended")):
        assert (other.run_id, verdicts(other)) == (whole.run_id, verdicts(whole))
    fast = run("fast", attacks="worst_case")
    assert verdicts(fast, "worst_case") == verdicts(whole, "worst_case")
    assert run("seed", seed=1, attacks="clean").run_id != whole.run_id


def test_a_killed_run_resumes():
    folder = write_folder("images", 64)
    settings = {"dataset": folder, "protocol": "quick", "batch_size": 4}
    command = [sys.executable, "-m", "aigibench", "eval", "--model", linear_file()]
    command += [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(Path().glob("*/images/*/aa-*")):
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    saved = {path: path.stat().st_mtime_ns for path in Path().glob("*/images/*/[!.]*")}
    assert 0 < len(query("FROM images")) < 64 * 9

    resumed = evaluate(linear_file(), **settings)
    assert verdicts(resumed) == verdicts(evaluate(linear_file(), results="whole", **settings))
    assert saved == {path: path.stat().st_mtime_ns for path in saved}
    assert len(query("FROM stored_images WHERE attack <> 'longer'")) == 64 * 11


def test_a_finished_run_does_no_work_again(fake_attack):
    first = evaluate(Linear(), dataset=images(), protocol="quick")
    for name in columns.DEFAULT[:-1]:
        fake_attack(name, lambda *_: pytest.fail("attacked again"))
    assert evaluate(Linear(), dataset=images(), protocol="quick").rows == first.rows


DEFENSE = """
import torch
import {helper}

SHIFT = float(open("shift.txt").read())

class Defense(torch.nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, x):
        import {helper}_late
        return {helper}.adjust(self.detector(x)) + SHIFT + {helper}_late.MORE + {line}
"""


def test_any_edit_to_a_defense_is_a_new_run():
    """In new processes, which also shows that an unchanged defense keeps its id."""
    folder = write_folder("images")
    program = (
        "import aigibench; print(aigibench.evaluate("
        f"{linear_file()!r}, 'defense.py:Defense', {str(folder)!r}, dry_run=True).run_id)"
    )

    def run_id(line=0, helper="z", shift=0, late=0):
        write("defense.py", DEFENSE.format(helper="helper", line=line))
        write("helper.py", f"def adjust(z):\n    return {helper}\n")
        write("helper_late.py", f"MORE = {late}\n")
        write("shift.txt", str(shift))
        environment = os.environ | {"PYTHONHASHSEED": "random"}
        return subprocess.check_output([sys.executable, "-B", "-c", program], env=environment)

    first = run_id()
    assert run_id() == first
    assert len({first, run_id(line=1), run_id(helper="-z"), run_id(shift=1), run_id(late=1)}) == 5


def test_settings_weights_and_images_are_part_of_the_id():
    def run_id(model=None, defense="none", dataset=None, **settings):
        return evaluate(
            model or Linear(), defense, dataset or images(), dry_run=True, **settings
        ).run_id

    def shifted(by):
        return lambda detector: Around(detector, lambda m, x: m(x) + by)

    nudged, (x, y) = Linear(), images()
    nudged.weight.data[0, 0, 0] += 1e-6
    hooked = Linear()
    hooked.register_forward_hook(lambda module, inputs, output: -output)
    changed = [
        run_id(),
        run_id(nudged),
        run_id(hooked),
        run_id(eps="4/255"),
        run_id(seed=1),
        run_id(protocol="quick"),
        run_id(dataset=(x, 1 - y)),
        run_id(dataset=(x.flip(-1), y)),
        run_id(defense=shifted(1)),
        run_id(defense=shifted(2)),
        run_id(defense=lambda detector: Around(detector, lambda m, x: m(x) - 1)),
        run_id(defense=lambda detector: Around(detector, lambda m, x: m(x) - 2)),
        run_id(Around(torch.nn.LeakyReLU(0.1), lambda m, x: m(x - 1).mean((1, 2, 3)))),
        run_id(Around(torch.nn.LeakyReLU(0.2), lambda m, x: m(x - 1).mean((1, 2, 3)))),
    ]
    assert len(set(changed)) == len(changed)
    assert run_id(batch_size=3, n=4, attacks="pgd", eps="8/255", device="cpu") == changed[0]
    assert run_id(defense=shifted(1)) in changed


def test_a_smaller_budget_reuses_nothing():
    large, small = (
        evaluate(Linear(), dataset=images(), attacks="pgd", eps=e) for e in ("8/255", "1/255")
    )
    assert large.accuracy["pgd"] < small.accuracy["pgd"]


@pytest.mark.parametrize(
    ("name", "digest"),
    [("standard", "8373f758e0e3ec9d"), ("quick", "374f7019bb48c132"), ("zou", "fea203f61a55b605")],
)
def test_released_protocols_are_frozen(name, digest):
    assert protocols.load(name).digest == digest
