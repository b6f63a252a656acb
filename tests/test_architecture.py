"""The rules of docs/architecture.md."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch

from aigibench import evaluate, files
from toys import Around, Linear, images, linear_file, write, write_folder

ROOT = Path(__file__).parents[1]
# A module or package may only import from those before it.
LAYERS = [
    "errors",
    "files",
    "names",
    "hub",
    "github",
    "progress",
    "randomness",
    "devices",
    "threat_model",
    "columns",
    "data",
    "results",
    "adapter",
    "entries",
    "wrappers",
    "attacks",
    "protocols",
    "engine",
    "diagnostics",
    "report",
    "evaluation",
    "audits",
    "detection",
    "training",
    "analysis",
    "sweeps",
    "submission",
    "cli",
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_go_one_way():
    upward = []
    for path in files.PACKAGE.rglob("*.py"):
        if not (own := path.relative_to(files.PACKAGE).parts[0].removesuffix(".py")).startswith(
            "_"
        ):
            used = {
                name.split(".")[1] for name in imports_of(path) if name.startswith("aigibench.")
            }
            upward += [
                (path.name, other) for other in used if LAYERS.index(other) > LAYERS.index(own)
            ]
    assert upward == []


def test_the_attacks_and_the_engine_share_no_code_with_the_zoo():
    paths = [
        p
        for part in ("attacks", "wrappers", "engine")
        for p in (files.PACKAGE / part).rglob("*.py")
    ]
    assert paths and not [
        p for p in paths if any("aigibench_zoo" in name for name in imports_of(p))
    ]


def test_a_pgd_gradient_is_at_most_12_of_our_frames_deep(cli):
    depths = []

    def watched(m, x):
        stack = [
            f for f in traceback.extract_stack() if Path(f.filename).is_relative_to(files.PACKAGE)
        ]
        depths.extend([len(stack)] * any(frame.name == "pgd" for frame in stack))
        return m(x)

    sys.modules["watching"] = watching = type(sys)("watching")
    watching.build = lambda: Around(Linear(32), watched)
    write("mine.py", "from watching import build")
    assert cli("eval --model mine.py:build --attacks pgd -n 2").code == 0
    del sys.modules["watching"]
    assert depths and max(depths) <= 12


def test_evaluate_leaves_the_process_as_it_found_it():
    def state():
        backends = torch.backends
        return (
            *(
                sys.path[:],
                sys.dont_write_bytecode,
                warnings.filters[:],
                dict(os.environ),
                Path.cwd(),
            ),
            *(torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()),
            *(
                torch.is_grad_enabled(),
                torch.get_num_threads(),
                torch.get_float32_matmul_precision(),
            ),
            *(
                backends.cudnn.deterministic,
                backends.cudnn.benchmark,
                backends.mkldnn.conv.fp32_precision,
            ),
            *(
                torch.serialization.get_safe_globals(),
                len(torch.nn.modules.module._global_forward_hooks),
            ),
        )

    settings = {"dataset": images(4), "attacks": "worst_case", "protocol": "quick"}
    evaluate(Linear(), results="first", **settings)  # libraries that load on first use add filters
    before = state()
    evaluate(linear_file(), "jpeg", **settings)
    assert state() == before


PROGRAM = """
import contextlib, io, json, sys
from aigibench.cli import main

printed = []
for arguments in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(out := io.StringIO()), contextlib.suppress(SystemExit):
        main(arguments)
    printed.append(out.getvalue())
print(json.dumps(printed))
"""


def test_the_attack_in_the_manual_is_added_by_writing_its_one_file():
    package = shutil.copytree(files.PACKAGE, "copy/aigibench")
    manual = (ROOT / "docs/architecture.md").read_text()
    write(f"{package}/attacks/fgsm.py", re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    entry = ["--model", linear_file(), "--dataset", str(write_folder("images", 20))]
    write("long.toml", "[fgsm]\nrestarts = 2000")
    commands = [
        ["sweep", *entry, "--attacks", "fgsm", "--dry-run", "--json"],
        ["sweep", *entry, "--attacks", "fgsm", "--dry-run", "--json", "--protocol", "long.toml"],
        ["eval", *entry, "--attacks", "pgd,fgsm", "--json"],
        ["eval", *entry, "--attacks", "pgd,fgsm"],
        ["query", "--json", "SELECT fgsm, protocol_hash FROM leaderboard"],
        ["query", "--json", "SELECT count(*) AS n FROM images WHERE attack = 'fgsm'"],
        ["leaderboard"],
        ["list", "attacks"],
    ]
    environment = os.environ | {"PYTHONPATH": "copy"}
    done = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, json.dumps(commands)], env=environment
    )
    short, long, result, table, view, stored, board, listing = json.loads(done)

    assert json.loads(long)[0]["seconds"][1] > 20 * json.loads(short)[0]["seconds"][1] > 0
    accuracy = json.loads(result)["accuracy"]
    assert (
        accuracy["fgsm"] == accuracy["pgd"] < accuracy["clean"]
    )  # both are exact on a linear model
    assert re.search(rf"fgsm +{100 * accuracy['fgsm']:.1f}", table)
    usual = evaluate(Linear(), dataset=images(), dry_run=True).run.protocol_hash
    assert json.loads(view) == [{"fgsm": accuracy["fgsm"], "protocol_hash": usual}]
    assert json.loads(stored) == [{"n": 20}]
    assert "| pgd | fgsm |" in board and "fgsm" in listing
