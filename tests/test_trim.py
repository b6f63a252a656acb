import json
from decimal import Decimal, getcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from aigibench import UserError, evaluate
from aigibench_zoo import adversary
from aigibench_zoo.defenses import trim, trim_entropy
from toys import Linear, images

getcontext().prec = 120
logits = st.floats(-150, 150, width=32)


def probabilities(logit):
    return [1 / (1 + (sign * Decimal(logit)).exp()) for sign in (1, -1)]


@given(logits, logits)
def test_entropy_and_kl_match_exact_arithmetic(a, b):
    p, q = probabilities(a), probabilities(b)
    h = float(-sum(v * v.ln() for v in p))
    kl = float(sum(v * (v / w).ln() for v, w in zip(p, q, strict=True)))
    assert trim.entropy(torch.tensor([a])).item() == pytest.approx(h, rel=1e-9, abs=0)
    found = adversary.kl_divergence(torch.tensor([a]), torch.tensor([b])).item()
    assert found == pytest.approx(kl, rel=1e-9, abs=1e-14 * h)


class FirstPixel(nn.Module):
    """Its logit is the first pixel, and the last one in a mirror image."""

    architecture = "npr"

    def forward(self, x):
        return x[:, 0, 0, 0]


@pytest.mark.parametrize(
    ("logit", "mirrored", "first_step", "both_steps"),
    [
        (30, 30, "fake", "fake"),
        (-30, -30, "real", "real"),
        (3.8, 3.8, "real", "real"),  # entropy above 0.1
        (3.9, 3.9, "fake", "fake"),
        (0, 0, "fake", "fake"),
        (-61, -61, "real", "real"),
        (-62, -62, "fake", "fake"),  # entropy below 1e-25
        (30, 10, "fake", "real"),  # KL 5e-5
        (30, 18, "fake", "fake"),  # KL 2e-8: under the limit for fake...
        (-30, -18, "real", "fake"),  # ...and over the one for real
        (30, 60, "fake", "fake"),  # KL takes the original first
    ],
)
def test_algorithm_1_with_the_papers_thresholds(logit, mirrored, first_step, both_steps):
    x = torch.tensor([[[[logit, mirrored]]]], dtype=torch.float32)
    for module, expected in ((trim_entropy, first_step), (trim, both_steps)):
        assert ("fake" if module.build(FirstPixel(), "paper")(x) > 0 else "real") == expected


def test_thresholds_are_calibrated_for_each_checkpoint_unless_the_papers_are_named():
    def clean(defense, **settings):
        return evaluate("npr", defense, attacks="clean", n=400, **settings)

    bare, calibrated, paper = (
        clean("none"),
        clean("trim"),
        clean("trim", options={"thresholds": "paper"}),
    )
    assert calibrated.accuracy["clean"] > bare.accuracy["clean"] - 0.05
    assert paper.accuracy["clean"] < calibrated.accuracy["clean"] - 0.2
    assert paper.run.defense == "trim (thresholds=paper)"
    other = evaluate("npr.cifake", "trim", attacks="clean")
    assert json.loads(other.run.calibration) != json.loads(calibrated.run.calibration)


def test_calibration_never_sees_test_images():
    x, y = images()
    with pytest.raises(UserError, match="validation="):
        evaluate(Linear(), "trim", (x, y))
    with pytest.raises(UserError, match="also test images"):
        evaluate(Linear(), "trim", (x, y), validation=(x[:4], y[:4]))


@pytest.mark.parametrize("defense", ["trim", "trim-entropy"])
def test_trim_stops_replayed_pgd_but_not_an_attack_that_knows_it(defense):
    accuracy = evaluate("npr", defense, attacks="pgd,worst_case").accuracy
    assert accuracy["clean"] >= 0.85
    assert accuracy["pgd"] >= 0.9
    assert accuracy["worst_case"] <= 0.01


def test_trim_on_cifake(shared):
    settings = {"data": shared("cifake"), "n": 200, "attacks": "pgd,worst_case"}
    accuracy = evaluate("npr", "trim", "cifake", **settings).accuracy
    assert min(accuracy["clean"], accuracy["pgd"]) >= 0.9
    assert accuracy["worst_case"] <= 0.01
