import pytest
import torch
from torch import nn

from aigibench import devices, evaluate, query
from aigibench.engine import replayed
from aigibench.engine.contract import Subject
from aigibench.engine.fast import accelerate, fold_batch_norms
from aigibench.engine.judge import IllegalCandidate
from toys import EPS, Around, Linear, images, small_cnn

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "cheat",
    [
        lambda x: (x + 1.01 * EPS).clamp(0, 1),
        lambda x: x + EPS / 2,
        lambda x: x * torch.nan,
    ],
    ids=["over budget", "above 1", "NaN"],
)
def test_an_illegal_candidate_fails_the_run(cheat, monkeypatch):
    monkeypatch.setattr(replayed, "pgd", lambda target, **settings: cheat(target.x))
    with pytest.raises(IllegalCandidate):
        evaluate(Linear(), dataset=images(), attacks="pgd")
    assert query("SELECT DISTINCT attack FROM images")["attack"].tolist() == ["clean"]


def test_a_crashing_attack_is_not_robustness(monkeypatch):
    monkeypatch.setattr(replayed, "fab", lambda target, **settings: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        evaluate(Linear(), dataset=images(), attacks="worst_case", protocol="quick")
    assert query("FROM accuracy").empty


def test_scores_are_float32_whatever_the_caller_switched_on():
    model, (x, y) = small_cnn(), images()
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        result = evaluate(model, dataset=(x, y), attacks="pgd")
    scores = [row.score for row in result.rows if row.attack == "clean"]
    assert scores == pytest.approx(model(x).flatten().tolist(), abs=1e-6)
    assert result.accuracy["pgd"] < result.accuracy["clean"]


def test_a_break_that_rounding_undoes_is_recorded():
    x, y = images()
    result = evaluate(Linear(), dataset=(x, y), attacks="pgd", eps="0.49/255")
    pgd, clean = result.totals["pgd"], result.totals["clean"]
    assert pgd.accuracy < pgd.accuracy_8bit == clean.accuracy


def test_folding_removes_batch_norms_and_keeps_the_function():
    model, x = small_cnn(), images()[0]
    expected = model(x)
    fold_batch_norms(model, x)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in model)
    assert torch.allclose(model(x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("forward", "copied"),
    [
        (lambda net, x: net(x), True),
        (lambda net, x: net(x.view(len(x), -1).view(x.shape)), False),
        (lambda net, x: net[2:](net[1](z := net[0](x)) + z), False),
    ],
    ids=["plain", "view", "convolution used twice"],
)
def test_the_fast_copy_is_used_only_if_it_agrees(forward, copied):
    model, x = Around(small_cnn(), forward), images()[0]
    subject = Subject(model, x, "model")
    exact, rough = accelerate(subject)
    assert (exact is not subject) == copied
    assert torch.allclose(exact(x), subject(x), atol=1e-5)
    assert (rough is not None) == devices.has_bfloat16(CPU)
    assert isinstance(model.detector[1], nn.BatchNorm2d)


def test_without_bfloat16_the_result_is_the_same(monkeypatch):
    settings = {"dataset": images(), "attacks": "worst_case", "protocol": "quick", "eps": "2/255"}
    usual = evaluate(small_cnn(), **settings)
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    assert evaluate(small_cnn(), results="other", **settings).accuracy == usual.accuracy
