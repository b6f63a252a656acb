import pytest
import torch
from torch import nn

from aigibench import devices, evaluate, query
from aigibench.engine.judge import IllegalCandidate
from aigibench.wrappers.accelerate import accelerate, fold_batch_norms
from toys import EPS, Around, Linear, checked, images, self_labelled, small_cnn, verdicts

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
def test_an_illegal_candidate_fails_the_run(cheat, fake_attack):
    fake_attack("pgd", lambda context, batch, settings: cheat(batch.x))
    with pytest.raises(IllegalCandidate):
        evaluate(Linear(), dataset=images(), attacks="pgd")
    assert query("SELECT DISTINCT attack FROM images")["attack"].tolist() == ["clean"]


def test_a_crashing_attack_is_not_robustness(fake_attack):
    fake_attack("pgd", lambda context, batch, settings: 1 / 0)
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
        (lambda net, x: net(x.view(len(x), -1).view(x.shape)), True),
        (lambda net, x: net[2:](net[1](z := net[0](x)) + z), False),
    ],
    ids=["plain", "view", "convolution used twice"],
)
def test_the_fast_copy_is_used_only_if_it_agrees(forward, copied):
    model, x = Around(small_cnn(), forward), images()[0]
    subject = checked(model, x)
    exact, rough = accelerate(subject)
    assert (exact is not subject.module) == copied
    assert torch.allclose(exact(x), model(x).flatten(), atol=1e-5)
    assert rough == devices.has_bfloat16(CPU)
    assert isinstance(model.detector[1], nn.BatchNorm2d)


def test_without_bfloat16_the_verdicts_are_the_same(monkeypatch):
    model, seen = small_cnn(), set()
    model.register_forward_hook(lambda module, inputs, output: seen.add(output.dtype))
    settings = {"dataset": self_labelled(model), "attacks": "pgd,worst_case", "eps": "4/255"}
    found = {}
    for has_it in (False, True):  # where the hardware lacks it, it is emulated
        monkeypatch.setattr(devices, "has_bfloat16", lambda device, has_it=has_it: has_it)
        found[has_it] = evaluate(model, protocol="quick", results=str(has_it), **settings)
        assert (torch.bfloat16 in seen) == has_it
    assert 0 < found[True].accuracy["worst_case"] < 1
    assert verdicts(found[True]) == verdicts(found[False])
