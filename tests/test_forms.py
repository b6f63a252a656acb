"""A model gives the plain model's figures in whatever form it comes, or a clear refusal."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import forms
import torchscript
from aigibench import UserError, detect, evaluate, load_model, query
from aigibench.data.dataset import Dataset
from aigibench.data.selection import select
from aigibench.entries.detector import Detector
from conftest import SHARED
from toys import (
    Around,
    Linear,
    encoded,
    images,
    linear_file,
    noise,
    provably_robust,
    self_labelled,
    verdicts,
    write,
    write_folder,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SHORT = "cw = { rounds = 1, steps = 20 }\napgd.steps = 5\nfab.steps = 2\nsquare.queries = 20\n"
SHORT += "paths.points = 2\nadapt2 = { rounds = 1, steps = 2 }"


def run(model, defense="none", attacks="pgd,cw,worst_case", **settings):
    settings = {"eps": "3/255", "protocol": write("short.toml", SHORT)} | settings
    return evaluate(model, defense, self_labelled(forms.plain(), 12), attacks=attacks, **settings)


def scores(result):
    return [row.score for row in result.rows if row.attack == "clean"]


@pytest.mark.parametrize("name", forms.EXACT | forms.ALIKE)
def test_each_form_gives_the_plain_models_verdicts(name):
    expected, found = run(forms.plain()), run((forms.EXACT | forms.ALIKE)[name](), results="own")
    assert expected.accuracy["cw"] < expected.accuracy["worst_case"] < expected.accuracy["clean"]
    assert max(map(abs, scores(expected))) > 40
    assert verdicts(found) == verdicts(expected)
    if name in forms.EXACT:
        assert scores(found) == pytest.approx(scores(expected), abs=0.02)


@cache
def verdicts_under(defense, build):
    x, y = self_labelled(forms.plain(), 40)
    return verdicts(
        run(build(), defense, attacks="pgd,adaptive", validation=(x[12:].flip(-1), y[12:]))
    )


@pytest.mark.parametrize("defense", ["jpeg", "trim-entropy"])
@pytest.mark.parametrize(
    "name", ["in place", "no_grad", "traced", "frozen", "exported", "sigmoid", "config.id2label"]
)
def test_under_a_defense_too(name, defense):
    assert verdicts_under(defense, forms.EXACT[name]) == verdicts_under(defense, forms.plain)


@pytest.mark.parametrize("name", ["float16", "built in inference_mode", "exported"])
def test_the_module_is_handed_back_with_its_own_tensors(name):
    model = forms.EXACT[name]()
    before = list(model.parameters())
    run(model, attacks="pgd")
    assert all(a is b for a, b in zip(before, model.parameters(), strict=True))


@pytest.mark.parametrize(
    ("factory", "flags"),
    [
        *((name, "") for name in ["in_place", "no_grad", "with_features", "half", "exported"]),
        *(("traced", ""), ("traced", "--defense jpeg"), ("mean_probability", "")),
        *(("one_at_a_time", "--batch-size 1"), ("fake_first", "--fake-class 0")),
    ],
)
def test_npr_in_the_shared_forms(cli, factory, flags, monkeypatch):
    monkeypatch.setattr(torch.jit, "trace", torchscript.trace, raising=False)
    if not (path := SHARED.parent / "inputs" / "models.py").exists():
        pytest.skip("needs inputs/models.py beside AIGIBENCH_TEST_DATA")
    assert factory in runpy.run_path(str(path))
    command = "eval -n 8 --attacks pgd,cw,worst_case --json"
    found = cli(f"{command} {flags} --model", f"{path}:{factory}").json["accuracy"]
    if "jpeg" in flags:
        plain = cli(f"{command} {flags} --model npr").json["accuracy"]
        assert (found["clean"], found["worst_case"]) == (plain["clean"], 0)
        # A script's BatchNorm is not folded, so bfloat16 rounds its gradient another way.
        assert found == pytest.approx(plain, abs=1 / 8)
    else:
        assert found == {"clean": 0.875, "pgd": 0, "cw": 0, "worst_case": 0}


def quantised():
    return torch.ao.quantization.quantize_dynamic(forms.plain(), {nn.Linear}, torch.qint8)


def in_numpy(m, x):
    return ((x.detach().numpy() - 0.5) * m.weight.detach().numpy()).sum((1, 2, 3))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_int8_model_gets_the_attacks_that_need_no_gradient():
    model = quantised()
    result = run(model, attacks="pgd,cw,square", eps="8/255", protocol="quick")
    assert list(result.accuracy) == ["clean", "square"] and result.unattacked == ["pgd", "cw"]
    assert result.accuracy["square"] < result.accuracy["clean"] == 1
    assert query("SELECT pgd IS NULL AS absent FROM leaderboard")["absent"].all()


def test_a_worst_case_that_only_square_has_tried_is_given_only_if_nothing_is_left(cli):
    write("mine.py", "from test_forms import *\nbuild = lambda: Around(Linear(), in_numpy)")
    command = f"eval --model mine.py:build --protocol quick --dataset {write_folder('images')}"
    code, out, _ = cli(command)
    assert code == 0 and "No number for pgd, cw, aa, fab, adapt1, adapt2, adaptive:" in out
    assert "Flag blind" in out
    assert list(cli(f"{command} --json").json["accuracy"]) == ["clean", "square"]
    assert cli(f"{command} --json --eps 0.3").json["accuracy"]["worst_case"] == 0


def test_memory_that_runs_out_in_a_gradient_is_not_taken_for_no_gradient():
    def hungry(m, x, most):
        if x.requires_grad and len(x) > most:
            raise torch.OutOfMemoryError
        return m(x)

    found = run(Around(forms.plain(), lambda m, x: hungry(m, x, 1)))
    assert verdicts(found) == verdicts(run(forms.plain()))
    with pytest.raises(UserError, match="Memory ran out on a single image"):
        run(Around(forms.plain(), lambda m, x: hungry(m, x, 0)))


def test_a_straight_through_estimator_keeps_its_own_gradient():
    def estimated(m, x):
        return m(x + ((x * 255).round() / 255 - x).detach())

    result = run(Around(forms.plain(), estimated), attacks="pgd")
    assert verdicts(result) == verdicts(run(forms.plain(), attacks="pgd"))
    assert "non-differentiable" not in result.flags


def test_a_rounding_detector_gets_no_trust_for_being_in_the_zoo():
    """It rounds, and gives hard labels."""
    weight, (x, y) = Linear().weight, images()
    network = Around(
        weight, lambda w, x: (((x * 255).round() / 255 - 0.5) * w).sum((1, 2, 3)).sign()
    )
    for architecture in ("", "rounding"):
        model = Detector(network, "it", architecture=architecture)
        result = evaluate(model, dataset=(x, y), attacks="worst_case", protocol="quick", fresh=True)
        assert verdicts(result, "worst_case") == provably_robust(x, y).tolist()


def two_sigmoids(detector):
    return Around(detector, lambda m, x: (m(x).sigmoid() + m(x.flip(-1)).sigmoid()) / 2)


def test_an_answer_does_not_depend_on_the_other_images():
    model, root = load_model("npr.starter"), Path("images")
    starter = select(Dataset("starter").test, 16, model.preprocess, False)
    x = starter.load(range(16))
    expected = two_sigmoids(model)(x) > 0.5
    for i, image in enumerate(x):
        pixels = (255 * image).round().byte().permute(1, 2, 0).numpy()
        write(root / ("real", "fake")[int(expected[i])] / f"{i:02}.png", encoded(pixels))
    together = {a["path"]: a["logit"] for a in detect(root, model, two_sigmoids)}
    for path in root.rglob("*.png"):
        (alone,) = detect(path, model, two_sigmoids)
        assert alone["logit"] == pytest.approx(together[str(path)], abs=1e-3)
        assert (alone["logit"] > 0) == (path.parent.name == "fake")
    assert evaluate(model, two_sigmoids, root / "real", attacks="clean").accuracy == {"clean": 1}


def squashed_in_numpy(m, x):
    return 1 / (1 + np.exp(-m(x).detach().numpy() / 100))


@pytest.mark.parametrize("as_defense", [False, True])
def test_an_unclear_output_is_refused_until_returns_says_what_it_is(as_defense):
    def wrap(model):
        return Around(model, squashed_in_numpy)

    entry = (Linear(), wrap) if as_defense else (wrap(Linear()), "none")
    with pytest.raises(UserError, match="--returns logits or --returns probabilities"):
        evaluate(*entry, images(), attacks="clean")
    plain = evaluate(Linear(), dataset=images(), attacks="clean")
    as_probabilities, as_logits = (
        evaluate(*entry, images(), attacks="clean", returns=kind)
        for kind in ("probabilities", "logits")
    )
    assert verdicts(as_probabilities) == verdicts(plain)
    assert (as_logits.totals["clean"].real, as_logits.totals["clean"].fake) == (0, 1)


@pytest.mark.parametrize(
    ("answer", "settings", "message"),
    [
        (lambda m, x: m(x), {"returns": "probabilities"}, "scores are not"),
        (lambda m, x: m(x), {"returns": "odds"}, "logits or probabilities"),
        (lambda m, x: 100 * m(x).sigmoid(), {}, "from 0 to 100.*--returns"),
        (lambda m, x: nn.functional.logsigmoid(m(x)), {}, "from -inf to 0"),
        (lambda m, x: (m(x), 2 * m(x)), {}, "2 tensors that could each be"),
        (forms.three, {}, "3 scores per image.*--fake-class"),
        (forms.three, {"fake_class": "0,1,2"}, "leaves none for real"),
        (forms.two, {"fake_class": "2"}, "no class '2'"),
        (lambda m, x: m(x), {"atacks": "pgd"}, "Unknown keyword 'atacks'. Did you mean 'attacks'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_way_out(answer, settings, message):
    with pytest.raises(UserError, match=message):
        run(Around(forms.plain(), answer), **settings)


def test_one_output_beside_names_that_put_fake_first_is_unclear():
    model = forms.labelled(lambda m, x: -m(x), classes=["fake", "real"])()
    with pytest.raises(UserError, match="--fake-class"):
        run(model)
    assert verdicts(run(model, fake_class="fake")) == verdicts(run(forms.plain()))


@pytest.mark.parametrize(
    ("answer", "choice"),
    [
        (lambda m, x: -forms.two(m, x), 0),
        (lambda m, x: -m(x), "0"),
        (lambda m, x: (-m(x)).sigmoid(), 0),
        (forms.three, [0, 2]),
        (lambda m, x: forms.three(m, x).softmax(1), "2, 0"),
    ],
)
def test_fake_class_works_on_any_model(answer, choice):
    expected, found = run(forms.plain()), run(Around(forms.plain(), answer), fake_class=choice)
    assert verdicts(found) == verdicts(expected)
    assert scores(found) == pytest.approx(scores(expected), abs=0.02)


def test_a_score_far_below_chance_says_that_the_classes_may_be_swapped(caplog):
    assert "below-chance" in run(Around(forms.plain(), lambda m, x: -m(x)), attacks="clean").flags
    assert "may be swapped" in caplog.text
    assert "below-chance" not in run(forms.plain(), attacks="clean").flags


def test_the_newer_switch_for_tf32_is_overridden_and_put_back(monkeypatch):
    expected = scores(run(forms.plain(), attacks="clean"))
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    assert scores(run(forms.plain(), attacks="clean", results="other")) == expected
    assert torch.backends.mkldnn.conv.fp32_precision == "tf32"
    monkeypatch.undo()
    assert torch.backends.mkldnn.conv.fp32_precision == "none"


def test_resize_comes_before_the_crop_and_both_show_in_the_label(cli):
    path = write("photos/real/a.png", encoded(pixels := noise(0, 30, 45)))
    small = np.array(Image.fromarray(pixels).resize((15, 10), Image.Resampling.BILINEAR))[1:9, 4:12]
    expected = Linear()(torch.from_numpy(small).permute(2, 0, 1)[None] / 255).item()
    flags = f"--json --resize 10 --crop 8 --model {linear_file()}"
    assert cli(f"detect {flags}", path).json[0]["logit"] == pytest.approx(expected, abs=1e-4)
    found = cli(f"eval {flags} --attacks clean --dataset photos").json
    assert found["model"] == "toys.py:Linear (resize 10, crop 8)"
    assert (
        cli(f"sweep {flags} --attacks clean --dataset photos").json[0]["run_id"] == found["run_id"]
    )
