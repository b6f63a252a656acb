import re
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch

from aigibench import columns, files
from toys import Linear, encoded, linear_file, noise, write, write_folder


def test_the_main_job_runs_offline(cli, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *a: pytest.fail("used the network"))
    code, out, err = cli("eval --model npr --defense trim -n 20")
    assert code == 0
    assert "adaptive" in err and "100%" in err
    assert re.search(r"Replayed pgd leaves (9\d|100)\.0%, but 0\.0% holds", out)
    assert "for trying the tool" in out and "--dataset cifake" in out

    printed = cli("eval --model npr --defense trim -n 20 --json").json
    assert list(printed["accuracy"]) == list(columns.DEFAULT)
    assert printed["n"] == 20 and printed["run_id"] in out and isinstance(printed["flags"], list)
    for attack, accuracy in printed["accuracy"].items():
        assert re.search(rf"{attack} +{100 * accuracy:.1f} ", out)
    assert cli("query --json", "SELECT worst_case FROM leaderboard").json == [{"worst_case": 0}]
    assert cli("leaderboard --output boards/all.md").code == 0
    assert "| npr.starter | trim | **0.0**" in Path("boards/all.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval --model nrp", "Did you mean 'npr'"),
        ("eval --model NPR", "Did you mean 'npr'"),
        ("eval --model npr.cifak", "Did you mean 'npr.cifake'"),
        ("eval --model npr --defense trimm", "Did you mean 'trim'"),
        ("eval --model npr --defense trim_entropy", "Did you mean 'trim-entropy'"),
        ("eval --model npr --dataset cifak", "Did you mean 'cifake'"),
        ("eval --model npr --protocol standrad", "Did you mean 'standard'"),
        ("eval --model npr --attacks pgd,worst-case", "Did you mean 'worst_case'"),
        ("eval --model npr --defense trim --option threshold=paper", "Did you mean 'thresholds'"),
        ("eval --model npr --defense trim --option thresholds=x", "calibrated, paper or"),
        ("eval --model npr --option a=1", "has no options"),
        ("eval --model npr --option a", "KEY=VALUE"),
        ("eval --model npr --eps 8", "Did you mean 8/255"),
        ("eval --model npr --eps 1", "Did you mean 1/255"),
        ("eval --model npr --eps -1/255", "between 0 and"),
        ("eval --model npr --eps nan", "between 0 and"),
        ("eval --model npr --eps 8/0", "fraction such as 8/255"),
        ("eval --model npr -n 0", "at least 1"),
        ("eval --model npr -n 401", "only 400"),
        ("eval --model npr --batch-size 0", "at least 1"),
        ("eval --model npr --crop 0", "--crop"),
        ("eval --model npr --crop 64", "smaller than"),
        ("eval --model npr --shard 2/2", "from 0 to N-1"),
        ("eval --model npr --device tpu", "no device 'tpu'"),
        ("eval --model npr --checkpoint absent.pth", "does not exist"),
        ("eval --model npr --dataset cifake --data absent", "does not exist"),
        ("eval --model npr --dataset ./absent/", "does not exist"),
        ("eval --model npr --protocol absent.toml", "Cannot read absent.toml"),
        ("eval --model npr --protocol typo.toml", "pgd.stpes"),
        ("eval --model npr --results typo.toml", "Cannot write results"),
        ("eval --model absent.py:build", "does not exist"),
        ("eval --model mine.py", "mine.py:build"),
        ("eval --model mine.py:biuld", "Did you mean 'build'"),
        ("eval --model mine.py:build", "must return an nn.Module"),
        ("eval --model npr --defense mine.py:build", "Cannot build the defense"),
        ("eval --model broken.py:build", "SyntaxError"),
        ("detect absent.png --model npr", "does not exist"),
        ("detect mine.py --model npr.starter", "not an image"),
        ("train --model nrp", "Did you mean 'npr'"),
        ("train --model npr --epochs 0", "epochs"),
        ("train --model npr --tag ../x", "A tag holds"),
        ("train --model npr --tag starter", "checkpoint of the zoo"),
        ("list modles", "Did you mean 'models'"),
        ("query", "No results in"),
        ("leaderboard", "No results in"),
        ("evl", "eval"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(cli, arguments, message):
    given = {
        write("mine.py", "def build():\n    return 3\n"),
        write("broken.py", "def build(:\n"),
        write("typo.toml", "[pgd]\nstpes = 3\n"),
    }
    code, out, err = cli(arguments)
    assert (code, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) < 25 and "Traceback" not in err
    assert set(Path().iterdir()) == given


def test_bad_sql_names_the_views(cli):
    cli("eval --model npr --attacks clean -n 2")
    code, _, err = cli("query", "FROM leaderbord")
    assert code == 2 and "leaderboard, accuracy, generators, runs and images" in err


def test_a_dry_run_stores_nothing_and_gives_the_id(cli):
    planned = cli("eval --model npr --defense trim --dry-run --json").json
    assert not list(Path().iterdir())
    assert (
        planned["run_id"]
        == cli("eval --model npr --defense trim --attacks clean --json").json["run_id"]
    )


def test_json_stays_clean_when_the_model_prints(cli):
    write("loud.py", "from toys import Linear\nprint('hello')\n")
    assert (
        cli("eval --model loud.py:Linear --attacks clean --json --dataset", write_folder("d")).json[
            "n"
        ]
        == 12
    )


def test_detect_gives_each_files_logit(cli):
    paths = [write(f"photos/{i}.png", encoded(noise(i))) for i in range(3)]
    answers = cli("detect --json --model", linear_file(), paths[2], "photos").json
    assert [answer["path"] for answer in answers] == [str(paths[i]) for i in (2, 0, 1, 2)]
    x = torch.stack([torch.from_numpy(noise(i)).permute(2, 0, 1) / 255 for i in (2, 0, 1, 2)])
    assert [answer["logit"] for answer in answers] == pytest.approx(Linear()(x).tolist(), abs=1e-5)


def test_detect_with_a_defense_and_the_starter_warning(cli):
    path = write("noise.png", encoded(noise(0, 40, 48)))
    bare, defended = (
        cli(f"detect --json --model npr.starter --defense {d}", path) for d in ("none", "trim")
    )
    assert abs(bare.json[0]["logit"]) == abs(defended.json[0]["logit"])
    assert "npr.starter" in bare.err


def test_list_shows_everything(cli):
    listed = {kind: [row["name"] for row in rows] for kind, rows in cli("list --json").json.items()}
    assert {"none", "trim", "trim-entropy"} <= set(listed["defenses"])
    assert {"npr.starter", "npr.cifake"} <= set(listed["models"])
    assert all(name in cli("list").out for names in listed.values() for name in names[:1])


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        ("--help", "torch"),
        ("list", "torch"),
        ("query", "torch"),
        ("leaderboard", "torch"),
        ("eval --model npr --attacks clean", "duckdb"),
    ],
)
def test_commands_import_only_what_they_need(cli, arguments, absent):
    cli("eval --model npr --attacks clean -n 2")
    program = f"import sys; sys.modules[{absent!r}] = None; import aigibench.__main__"
    subprocess.run([sys.executable, "-c", program, *arguments.split()], check=True)


def test_the_zoo_never_imports_the_judge():
    sources = [path.read_text() for path in files.ZOO.rglob("*.py")]
    assert sources and not any(re.search(r"(from|import) aigibench\b", text) for text in sources)


def test_the_changelog_starts_with_this_version():
    root = Path(__file__).parents[1]
    version = tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert re.findall(r"^## (.+)", (root / "CHANGELOG.md").read_text(), re.M)[:1] == [version]
