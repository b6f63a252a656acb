import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from aigibench import UserError, evaluate, query, sweep
from aigibench.attacks.pgd import PGD
from aigibench.errors import read_toml
from aigibench.sweeps.plan import expand
from toys import Around, Linear, images, linear_file, verdicts, write, write_folder

ROWS = """SELECT * EXCLUDE (seconds, score), round(score, 3) FROM images
ORDER BY run_id, attack, position"""
RUNS = "SELECT * EXCLUDE (inference_ms) FROM leaderboard WHERE NOT published ORDER BY run_id"


@pytest.fixture
def plan():
    write_folder("images", 24)
    write("short.toml", "apgd.steps = 5\nfab.steps = 3\nsquare.queries = 20")
    return write(
        "sweep.toml",
        f"""
        dataset = "images"
        protocol = "short.toml"
        attacks = "pgd,aa,worst_case"
        batch_size = 4

        [[eval]]
        model = {linear_file()!r}
        defense = ["none", "trim-entropy", "fsqueeze mode=classify squeezer=bits"]
        """,
    )


def test_a_sweep_gives_the_rows_of_single_runs_and_crafts_each_image_once(plan, fake_attack):
    crafted = []

    def counting(context, batch, settings):
        crafted.extend(batch.seeds)
        return PGD.run(context, batch, settings)

    fake_attack("pgd", counting)
    outcomes = sweep(plan)
    assert len(crafted) == len(set(crafted)) >= 24
    assert [outcome.error for outcome in outcomes] == [None] * 3
    shared = len(crafted)
    settings = {"protocol": "short.toml", "attacks": "pgd,aa,worst_case", "results": "single"}
    evaluate(linear_file(), "none", "images", **settings)
    evaluate(linear_file(), "trim-entropy", "images", **settings)
    evaluate(
        linear_file(),
        "fsqueeze",
        "images",
        options={"mode": "classify", "squeezer": "bits"},
        **settings,
    )
    assert len(crafted) - shared > 2 * shared
    assert query(ROWS).equals(query(ROWS, "single"))


def test_finished_work_is_skipped_and_costs_nothing(cli, plan, fake_attack):
    before = cli("sweep --dry-run --json", plan).json
    assert all(0 < best < worst for best, worst in (o["seconds"] for o in before))
    assert not Path("aigibench-results").exists()
    first = cli("sweep --json", plan).json
    fake_attack("pgd", lambda *_: pytest.fail("attacked again"))
    assert cli("sweep --json", plan).json == first
    assert [o["seconds"] for o in cli("sweep --dry-run --json", plan).json] == [[0, 0]] * 3


def test_a_failed_entry_is_reported_and_the_rest_run(cli):
    crash = write("crash.py", "def build(detector):\n    raise KeyError('no')")
    flags = f"--model nrp --model npr --defense {crash}:build --defense none --attacks clean -n 2"
    code, out, _ = cli(f"sweep {flags}")
    assert code == 1 and "Did you mean 'npr'" in out and "KeyError: 'no'" in out
    assert query("SELECT model, defense FROM runs").values.tolist() == [["npr.starter", "none"]]


def test_shards_add_up_to_the_whole_sweep(plan):
    sweep(plan, results="whole")
    for i in range(3):
        assert not any(outcome.error for outcome in sweep(plan, shard=f"{i}/3"))
    assert query(ROWS).equals(query(ROWS, "whole")) and query(RUNS).equals(query(RUNS, "whole"))


def test_a_sweep_trains_what_it_evaluates():
    entry = {"model": "birdlotfi", "defense": "fast-at"}
    plan = {"train": [entry | {"epochs": 1}], "eval": [entry | {"attacks": "pgd", "n": 4}]}
    assert all(o.seconds[0] > 0 for o in sweep(plan, dry_run=True))
    assert [o.error for o in sweep(plan)] == [None, None]
    (training,) = query("SELECT training FROM origins")["training"]
    assert (
        training
        == "aigibench train --model birdlotfi --defense fast-at --dataset starter --epochs 1"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[eval]]\nmodel = "npr"\ndefence = "trim"', "eval 1: defence"),
        ('[eval]\nmodel = "npr"', r"\[\[eval\]\]"),
        ('model = "npr"\ndefense = ["none", "trimm"]', "Did you mean 'trim'"),
        ('model = "npr"\nattacks = "pdg"', "Did you mean 'pgd'"),
        ("", "model"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(text, message):
    with pytest.raises(UserError, match=message):
        sweep(write("sweep.toml", text))
    assert not Path("aigibench-results").exists()


def test_ray_with_a_killed_worker_gives_the_same_rows(plan):
    plan.write_text(plan.read_text().replace("batch_size = 4", "batch_size = 1"))
    sweep(plan, results="whole")
    command = [sys.executable, "-m", "aigibench", "sweep", str(plan), "--ray", "local"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(Path().glob("aigibench-results/images/*/pgd-*")):
            time.sleep(0.005)
        family = psutil.Process(process.pid).children(recursive=True)
        busy = [p for p in family if "ray::_run" in " ".join(p.cmdline())]
        os.kill(busy[0].pid, signal.SIGKILL)
        unfinished = len(list(Path().glob("aigibench-results/images/*/derived.parquet"))) < 3
        listening = {
            c.laddr.ip
            for p in family
            if p not in busy
            for c in p.net_connections()
            if c.status == "LISTEN"
        }
        errors = process.communicate()[1]
    assert process.returncode == 0 and unfinished, errors
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert query(ROWS).equals(query(ROWS, "whole")) and query(RUNS).equals(query(RUNS, "whole"))


def test_running_out_of_memory_halves_the_chunk_and_changes_nothing(caplog):
    def greedy(model, x):
        if len(x) > 16:
            torch.empty(2**60, dtype=torch.uint8)
        return model(x)

    settings = {"dataset": images(), "attacks": "pgd,square", "protocol": "quick"}
    assert verdicts(evaluate(Around(Linear(), greedy), **settings)) == verdicts(
        evaluate(Linear(), **settings)
    )
    assert caplog.text.count("Memory ran out") == 1


def test_the_committed_sweeps_are_valid():
    folder = Path(__file__).parents[1] / "leaderboards" / "sweeps"
    plans = {path.stem: expand(read_toml(path), path) for path in folder.glob("*.toml")}
    entries = [entry for group in plans["trim-table-1"].groups for entry in group]
    assert len(entries) == 2 * 4 * 9 and len(plans["trim-table-1"].trainings) == 2 * 4 * 5
