import json
from decimal import Decimal, getcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from aigibench import UserError, evaluate
from aigibench_zoo import adversary
from aigibench_zoo.defenses import fsqueeze, trim, trim_entropy
from toys import Brightness, Linear, images, linear_file, write_folder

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


class Roughness(nn.Module):
    """Noise is fake. Blurring and cropping remove it."""

    def forward(self, x):
        return 20 * x.diff().abs().mean((1, 2, 3)) - 2


def batch(n):
    """Fakes are both brighter and rougher."""
    y = torch.arange(n) % 2
    noise = torch.rand(n, 3, 16, 16, generator=torch.Generator().manual_seed(n))
    return torch.where(y.view(-1, 1, 1, 1) == 1, 0.6 + 0.4 * noise, 0.1 * noise), y


@pytest.mark.parametrize(
    ("model", "architecture", "chosen"),
    [(Roughness, "", "flip"), (Brightness, "", "crop"), (Roughness, "cnnspot", "crop")],
)
def test_validation_chooses_the_denoiser_unless_the_paper_does(model, architecture, chosen):
    detector, records = model(), []
    detector.architecture = architecture
    for defense in (trim.build(detector), trim.build(detector, denoiser=chosen)):
        torch.manual_seed(0)
        records.append(defense.calibrate([batch(40)]))
        assert (records[-1]["denoiser"], defense.random) == (chosen, chosen == "crop")
        assert f"the denoiser {chosen}" in records[-1].pop("notes")[0]
    assert records[0] == records[1]


@pytest.mark.parametrize(
    ("module", "few", "enough"), [(trim, 396, 398), (trim_entropy, 198, 199), (fsqueeze, 18, 19)]
)
def test_calibration_says_when_it_has_too_few_images(module, few, enough):
    for n in (few, enough):
        notes = module.build(Brightness()).calibrate([batch(n)])["notes"]
        assert any("Too few" in note for note in notes) == (n == few)


def test_calibrations_notes_are_shown_and_stored(cli):
    command = "eval --defense trim --attacks clean --json --dataset"
    done = cli(command, write_folder("images", 40), "--model", linear_file())
    assert "TRIM chose the denoiser" in done.err and "Too few validation images" in done.err
    (row,) = cli("query --json", "SELECT calibration FROM runs").json
    assert json.loads(row["calibration"])["notes"][0] in " ".join(done.err.split())
