"""Detectors that only give answers: a function, an ONNX file, and a service on loopback."""

import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from aigibench import UserError, audit, detect, evaluate, load_model
from aigibench.data.selection import as_tensor
from toys import Around, Linear, encoded, images, noise, verdicts, write, write_folder

ROOT = Path(__file__).parents[1]
LADDER = {"attacks": "edits,transfer,queries", "queries": 20}


def as_function(model, sent=None):
    @torch.no_grad()
    def scores(pictures):
        if sent is not None:
            sent.extend(picture.tobytes() for picture in pictures)
        return model(as_tensor([np.asarray(picture) for picture in pictures])).tolist()

    return scores


def export(model, x, path="model.onnx", batches=True):
    axes = {"x": {0: "n"}} if batches else None
    with pytest.warns(DeprecationWarning):
        torch.onnx.export(model.eval(), x, path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return path


@pytest.fixture
def service():
    """The manual's wrapper, around `npr.starter` on a server of this test's own."""
    score = as_function(load_model("npr.starter"))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = self.rfile.read(int(self.headers["Content-Length"]))
            server.requests += 1
            self.send_response(503 if server.requests == server.fails_at else 200)
            self.end_headers()
            logit = torch.tensor(score([Image.open(io.BytesIO(content))])[0], dtype=torch.float64)
            self.wfile.write(json.dumps({"fake": logit.sigmoid().item()}).encode())

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests = server.fails_at = 0
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/ladder.md").read_text(), re.DOTALL)[1]
    assert "localhost:8000" in code
    write("service.py", code.replace("localhost:8000", f"127.0.0.1:{server.server_port}"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


SERVICE = {"model": "service.py:build", "returns": "probabilities"}


def test_a_module_its_onnx_file_and_its_service_get_the_same_figures(service):
    module = evaluate("npr.starter", n=16, **LADDER)
    onnx = export(load_model("npr.starter").network, torch.rand(2, 3, 32, 32), "npr.onnx")
    for other in (evaluate(onnx, n=16, **LADDER), evaluate(**SERVICE, n=16, **LADDER)):
        for column in ("clean", "edits", "transfer"):
            assert verdicts(other, column) == verdicts(module, column)
        assert (
            module.totals["queries"].low
            <= other.accuracy["queries"]
            <= module.totals["queries"].high
        )
        assert other.rows[-1].source == module.rows[-1].source  # the same public detectors
    assert other.calls == service.requests


def test_a_failed_call_loses_no_work(service, cli):
    command = (
        "eval --model service.py:build --returns probabilities -n 6 --queries 30 --batch-size 1"
    )
    whole = cli(f"{command} --json --results whole").json
    checks = int(re.search(r"took (\d+) calls", cli(f"{command} --dry-run").err)[1])
    service.requests, service.fails_at = 0, whole["calls"] - 20
    code, _, err = cli(command)
    assert code == 2 and "503" in err and "the same command resumes" in err
    resumed = cli(f"{command} --json").json
    assert resumed["accuracy"] == whole["accuracy"] and resumed["calls"] <= checks + 21


@pytest.mark.parametrize("defense", ["none", "trim denoiser=flip", "smoothing samples=3"])
def test_the_stated_total_is_never_exceeded(defense, caplog):
    name, *option = re.split("[ =]", defense)
    options = {option[0]: int(option[1]) if option[1].isdigit() else option[1]} if option else {}
    sent, (x, y) = [], images(24)
    settings = {"dataset": (x[:4], y[:4]), "validation": (x[4:], y[4:]), "eps": "1/255"}
    result = evaluate(as_function(Linear(), sent), name, options=options, queries=15, **settings)
    spent, most = map(int, re.search(r"took (\d+) calls.*at most (\d+) more", caplog.text).groups())
    assert spent < result.calls == len(sent) <= spent + most
    assert list(result.accuracy) == ["clean", "edits", "transfer", "queries"]


def test_columns_that_need_a_gradient_cost_no_call_and_get_no_number(cli):
    write("mine.py", "from test_black_boxes import *\nbuild = lambda: as_function(Linear())")
    command = f"eval --model mine.py:build --dataset {write_folder('images')} --attacks"
    asked, plain = (cli(f"{command} {a} --json --fresh").json for a in ("pgd,worst_case", "clean"))
    assert asked["unattacked"] == ["pgd", "worst_case"] and asked["calls"] == plain["calls"]
    assert "No number for pgd" in cli(f"{command} pgd").out


def test_answers_that_could_be_misread_are_refused():
    def percent(pictures):
        return [100 / (1 + np.exp(-z)) for z in as_function(Linear())(pictures)]

    settings = {"dataset": images(), "attacks": "clean"}
    with pytest.raises(UserError, match=r"from 0 to 100\. Say with --threshold"):
        evaluate(percent, **settings)
    assert verdicts(evaluate(percent, threshold=50, **settings)) == verdicts(
        evaluate(Linear(), **settings)
    )
    for answers, message in (([None], "gave no number"), (["fake"], "could not convert")):
        with pytest.raises(UserError, match=message):
            evaluate(lambda pictures, a=answers: a * len(pictures), **settings)


def test_an_onnx_file_may_take_one_8_bit_image_with_its_colours_last():
    model = Around(Linear(), lambda m, x: m(x.permute(0, 3, 1, 2).float() / 255))
    path = export(model, torch.zeros(1, 8, 8, 3, dtype=torch.uint8), batches=False)
    settings = {"dataset": write_folder("images"), "attacks": "edits"}
    assert verdicts(evaluate(path, **settings)) == verdicts(evaluate(Linear(), **settings))
    assert len(detect(write("large.png", encoded(noise(0, 30, 20))), path)) == 1
    with pytest.raises(UserError, match=r"Cannot load text\.onnx"):
        evaluate(write("text.onnx", "no model"))
    with pytest.raises(UserError, match="must take one batch of RGB images"):
        evaluate(export(torch.nn.Linear(4, 1), torch.zeros(1, 4), "flat.onnx"))


def test_an_audit_counts_what_eval_does_and_says_why_a_rung_did_not_run(cli, hub):
    for i in range(8):
        picture = encoded(noise(i, 70 + i // 4, 80) // 2 + 40 + 50 * (i % 2))
        write(f"photos/{('real', 'fake')[i % 2]}/<b>{i}.png", picture)
    brightness = Around(None, lambda m, x: 20 * x.mean((1, 2, 3)) - 10)
    offline = write("offline.toml", 'transfer.photos = ["hf:nobody/nothing"]')
    module, box = audit([brightness, as_function(brightness)], "photos", protocol=offline, eps=0.15)
    assert (str(module.caught), str(module.accused)) == ("4 of 4", "0 of 4")
    assert {rung: share.images for rung, share in module.through.items()} == {
        "clean": 0,
        "edits": 0,
        "worst_case": 4,
    }
    assert module.headline == "Most fakes get through for an attacker who has a copy of it."
    assert box.reasons.keys() == {"transfer", "queries", "worst_case"}
    page = Path("report.html").read_text()
    assert "only gives answers" in page and "could not be loaded" in page and "<b>1.png" not in page
    assert page.count('src="data:image') == page.count("src=") == 10 and "href" not in page

    write("notes.html", "mine")
    assert "is not an audit" in cli("audit --model npr --output notes.html").err
    code, out, _ = cli("audit --model npr.starter -n 6 --queries 15")
    assert (
        code == 0 and "of 3 fake images" in out and "Not run" not in Path("report.html").read_text()
    )
