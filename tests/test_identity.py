"""Whatever changes the answers starts a new run, and the same behaviour keeps its own."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchscript
from aigibench import UserError, analyze, evaluate, files, load_model, query, sweep
from aigibench.results import store
from toys import Around, Linear, images, linear_file, verdicts, write, write_folder

FACTORY = """
from model import SIGN
from toys import Around, Linear

def late(m, x):
    import utils.numbers
    return SIGN * utils.numbers.GAIN * m(x)

def build(inner=None):
    return Around(inner or Linear(), late)
"""


@pytest.fixture
def repositories():
    for folder, sign, gain in (("v1", 1, 2), ("v2", -1, 3)):
        write(f"{folder}/factory.py", FACTORY)
        write(f"{folder}/model.py", f"SIGN = {sign}")
        write(f"{folder}/utils/numbers.py", f"GAIN = {gain}")
    write_folder("images", 20)
    return ["v1/factory.py:build", "v2/factory.py:build"]


def gain(result):
    """Against the plain linear model."""
    plain = evaluate(linear_file(), dataset="images", attacks="clean", results="plain")
    return round(result.rows[0].score / plain.rows[0].score, 3)


def test_each_file_sees_its_own_modules(repositories, monkeypatch):
    monkeypatch.setitem(sys.modules, "model", mine := type(sys)("model"))
    path, settings = sys.path[:], {"dataset": "images", "attacks": "clean"}
    assert [gain(evaluate(model, **settings)) for model in repositories * 2] == [2, -3, 2, -3]
    assert gain(evaluate(*repositories, **settings)) == -6
    first, second = map(load_model, repositories)
    assert torch.allclose(3 * first(images()[0]), -2 * second(images()[0]))
    assert sys.modules["model"] is mine and "utils" not in sys.modules and sys.path == path


def test_so_it_does_in_a_sweep_and_an_analysis_and_the_labels_differ(repositories):
    first, second = sweep({"model": repositories, "dataset": "images", "attacks": "clean"})
    assert first.accuracy["clean"] == pytest.approx(1 - second.accuracy["clean"]) != 0.5
    assert set(query("SELECT model FROM leaderboard")["model"]) == {
        f"factory.py:build #{outcome.run_id[:6]}" for outcome in (first, second)
    }
    table = analyze("transfer", repositories, dataset="images").table.query("attack == 'clean'")
    assert table["accuracy"].tolist() == [first.accuracy["clean"], second.accuracy["clean"]]
    assert table["model"].is_unique


def test_a_repository_that_a_factory_puts_on_the_path_is_its_own_too(repositories):
    for name in ("v1", "v2"):
        inside = "import importlib, sys\nfrom toys import *\n"
        inside += f"sys.path.insert(0, {str(Path(name).resolve())!r})\n"
        inside += "sign = importlib.import_module('model').SIGN\n"
        write(
            f"mine/{name}.py", inside + "build = lambda: Around(Linear(), lambda m, x: sign * m(x))"
        )
    found = (
        evaluate(f"mine/{v}.py:build", dataset="images", attacks="clean") for v in ("v1", "v2")
    )
    assert list(map(gain, found)) == [1, -1]


# A defense's `forward`, what it needs beside it, and the file that is edited. No probe has a logit
# near 1000, so only attacked images show the last two.
HEAD = "import functools, json, torch, helper\nclass Defense(torch.nn.Module):\n"
HEAD += "    def __init__(self, detector):\n        super().__init__()\n"
HEAD += "        self.detector, self.config = detector, helper\n{more}"
HEAD += "    def forward(self, x):\n        z = self.detector(x)\n        return {answer}\n"
EDITS = {
    "lru_cache": (
        "z + helper.f()",
        "",
        "import functools\n@functools.lru_cache\ndef f(): return {}",
    ),
    "jit.script": (
        "helper.f(z)",
        "",
        "import torchscript\n@torchscript.script\ndef f(z): return z + {}",
    ),
    "getattr": ("getattr(helper, 'f' + 'f')(z)", "", "def ff(z): return z + {}"),
    "config module": ("z + self.config.SHIFT", "", "SHIFT = {}"),
    "late import": ("z + __import__('late').SHIFT", "", "SHIFT = {}"),
    "file in forward": ("z + float(open('data').read())", "", "{}"),
    "file in calibrate": (
        "z + self.shift",
        "    def calibrate(self, batches): self.shift = json.load(open('data'))\n",
        "{}",
    ),
    "threshold in a file": ("torch.where(z > 1000 + float(open('data').read()), -z, z)", "", "{}"),
    "branch not taken": ("helper.f(z) if z.max() > 1000 else z", "", "def f(z): return z + {}"),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_starts_a_new_run_and_going_back_finds_the_old_one(edit, caplog):
    answer, more, text = EDITS[edit]
    write("defense.py", HEAD.format(answer=answer, more=more))
    write("helper.py", "")
    file = "data" if "file" in edit else "late.py" if "late" in edit else "helper.py"
    folder = write_folder("images", 20)

    def run(value):
        write(file, text.format(value))
        return evaluate(linear_file(), "defense.py:Defense", folder, attacks="clean")

    first, edited = run(0), run(9)
    assert first.run_id != edited.run_id and not edited.reused and "Reused" not in caplog.text
    assert (verdicts(first) != verdicts(edited)) == ("1000" not in answer)
    again = run(0)
    assert (again.run_id, again.reused) == (first.run_id, first.n) and "Reused" in caplog.text


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_replaced_frozen_script_is_a_new_run():
    write("mine.py", "import torchscript\nbuild = lambda: torchscript.load('model.pt')")
    found = []
    for scale in (1, -1, 1):
        torchscript.freeze(torchscript.script(Linear(gain=scale).eval())).save("model.pt")
        found.append(evaluate("mine.py:build", dataset=images(), attacks="clean"))
    assert found[0].accuracy["clean"] == pytest.approx(1 - found[1].accuracy["clean"])
    assert found[0].run_id == found[2].run_id != found[1].run_id


def test_a_threshold_that_only_python_sees_is_part_of_the_id():
    def run_id(limit):
        return evaluate(
            Linear(),
            lambda d: Around(d, lambda m, x: -m(x) if m(x).max().item() > limit else m(x)),
            images(),
            attacks="clean",
        ).run_id

    assert run_id(1000) == run_id(1000) != run_id(2000)


OPAQUE = """
import sqlite3, torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.session = sqlite3.connect(":memory:")

    def forward(self, x):
        return x.mean((1, 2, 3)) - 0.5
"""


def test_a_model_around_an_opaque_runtime_resumes_in_another_process():
    """As an ONNX session does, its handle can be neither pickled nor compared."""
    write("mine.py", OPAQUE)
    first = evaluate("mine.py:Model", dataset=write_folder("images"), attacks="clean")
    write("mine.py", "# a comment\n" + Path("mine.py").read_text())
    command = ["eval", "--model", "mine.py:Model", "--dataset", "images", "--attacks", "clean"]
    done = subprocess.run(
        [sys.executable, "-m", "aigibench", *command],
        capture_output=True,
        text=True,
    )
    assert f"Reused 12 stored verdicts of run {first.run_id}" in done.stderr


def test_fresh_starts_a_new_run_which_is_then_the_one_to_go_on_with(cli):
    command = "eval --model npr -n 4 --attacks clean --json"
    first, fresh, then = (cli(command + flag) for flag in ("", " --fresh", ""))
    assert first.json["run_id"] != fresh.json["run_id"] == then.json["run_id"]
    assert "Reused" not in fresh.err and "Reused 4" in then.err
    assert len(query("FROM runs")) == 2
    (again,) = cli("sweep --model npr -n 4 --attacks clean --fresh --json").json
    assert again["run_id"] not in (first.json["run_id"], fresh.json["run_id"])
    with pytest.raises(UserError, match="each shard"):
        evaluate("npr", fresh=True, shard="0/2")


def test_a_name_labels_a_run_and_stays_until_it_is_changed(cli):
    command = "eval --model npr -n 4 --attacks clean --json"
    plain, named = cli(command).json, cli(command, "--name", "mine, v2").json
    assert (named["run_id"], named["model"]) == (plain["run_id"], "mine, v2")
    assert cli(command).json["model"] == query("FROM leaderboard")["model"][0] == "mine, v2"
    sweep({"model": "npr", "n": 4, "attacks": "clean", "name": "swept"})
    assert query("FROM runs")["model"].tolist() == ["swept"]
    assert cli(command, "--name", "").json["model"] == "npr.starter"


@pytest.mark.parametrize(
    "pattern", ["runs/{}.parquet", "images/{}/pgd-*", "images/{}/derived*", "origins/{}.json"]
)
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:4] + bytes(200) + b[204:]]
)
def test_one_damaged_file_is_named_and_computed_again(cli, pattern, damage):
    settings = {"dataset": write_folder("images"), "attacks": "pgd", "eps": "64/255"}
    other, first = (evaluate(linear_file(), seed=seed, **settings) for seed in (1, 0))
    everything = "SELECT count(*), count(DISTINCT image_id), max(position) FROM images"
    before = query(everything)
    (path,) = files.RESULTS.glob(pattern.format(first.run_id))
    path.write_bytes(damage(path.read_bytes()))

    found = cli(
        "query --json", "SELECT run_id, (SELECT max(position) FROM images) FROM leaderboard"
    )
    assert other.run_id in [row["run_id"] for row in found.json] and path.name in found.err
    assert cli("leaderboard").code == 0
    assert verdicts(evaluate(linear_file(), **settings)) == verdicts(first)
    assert query(everything).equals(before) and len(store.runs(files.RESULTS)) == 2
    assert not cli("query").err
