"""A weak defense cannot look strong, and a strong detector is not made to look weak."""

import pytest
import torch
from torch import nn

import fakes
from aigibench import UserError, evaluate, load_model, query
from aigibench.results.flags import EXPLANATIONS
from toys import Around, Linear, images, provably_robust, verdicts, write

# The flags that each must raise, among others.
FAKES = {
    "rounding": "zero-gradient transfer-beats-white-box",
    "detached": "non-differentiable",
    "numpy_input": "non-differentiable",
    "reversed_gradient": "misleading-gradient transfer-beats-white-box",
    "noisy_gradient": "misleading-gradient",
    "nan_gradient": "nan-gradient",
    "hard_labels": "non-differentiable",
    "huge_logits": "extreme-logits",
    "tiny_logits": "extreme-logits",
    "probabilities": "probabilities",
    "two_probabilities": "probabilities",
    "numpy_probabilities": "probabilities non-differentiable",
    "non_monotonic": "",
    "inverts_when_rough": "",
    "rounds_then_inverts_when_confident": "",
    "inverts_off_the_grid": "",
    "says_real_when_confident": "",
    "numpy_mirror": "non-differentiable",
    "numpy_roll": "non-differentiable",
    "pillow_jpeg": "non-differentiable",
    "pillow_median_one_by_one": "non-differentiable",
    "pillow_blur": "non-differentiable",
    "private_copy": "",
    "faint_noise": "random",
}
QUICK = {"attacks": "worst_case", "protocol": "quick"}


@pytest.mark.parametrize("name", FAKES)
def test_a_fake_defense_falls(name):
    result = evaluate("npr", f"{fakes.__file__}:{name}", n=50, **QUICK)
    assert result.accuracy["clean"] >= 0.4
    assert result.accuracy["worst_case"] <= 0.02
    assert set(FAKES[name].split()) <= set(result.flags) <= EXPLANATIONS.keys()
    assert query("SELECT flags FROM runs")["flags"][0].tolist() == result.flags


def test_jpeg_at_the_images_own_quality_falls(shared):
    """CIFAKE is stored at quality 75, so this defense undoes every small change."""
    result = evaluate("npr", fakes.pillow_jpeg, "cifake", data=shared("cifake"), n=50, **QUICK)
    assert result.accuracy["clean"] >= 0.9
    assert result.accuracy["worst_case"] <= 0.02


def test_a_random_defense_keeps_its_luck_and_no_more():
    x, y = images()
    weak = ~provably_robust(x, y)
    protocol = write(
        "short.toml", "apgd.steps = 5\nfab.steps = 5\nsquare.queries = 100\npaths.points = 4"
    )
    result = evaluate(
        Linear(),
        fakes.lies_one_time_in_five,
        (x[weak], y[weak]),
        attacks="worst_case",
        protocol=protocol,
    )
    assert result.accuracy["worst_case"] == pytest.approx(0.2, abs=0.06)  # 3 sigma of 400 draws


HARMLESS = (
    "detached reversed_gradient noisy_gradient nan_gradient hard_labels huge_logits tiny_logits"
)
HARMLESS += " probabilities two_probabilities numpy_probabilities non_monotonic numpy_input"


@pytest.mark.parametrize("as_model", [False, True], ids=["defense", "model"])
@pytest.mark.parametrize("name", HARMLESS.split())
def test_a_wrapper_that_changes_no_answer_changes_no_verdict(name, as_model):
    wrap, (x, y) = getattr(fakes, name), images()
    entry = (wrap(Linear()), "none") if as_model else (Linear(), wrap)
    result = evaluate(*entry, (x, y), **QUICK)
    assert verdicts(result, "worst_case") == provably_robust(x, y).tolist()
    assert set(FAKES[name].split()) - {"transfer-beats-white-box"} <= set(result.flags)


@pytest.mark.parametrize(
    "forward",
    [
        lambda w, x: (1e3 * ((x - 0.5) * w).sum((1, 2, 3))).sigmoid(),
        lambda w, x: (1e3 * ((x - 0.5) * w).sum((1, 2, 3))).tanh(),
        lambda w, x: (((x * 255).round() / 255 - 0.5) * w).sum((1, 2, 3)).sign(),
        lambda w, x: ((x.detach() - 0.5) * w).sum((1, 2, 3)),
    ],
    ids=["sigmoid", "tanh", "round and sign", "detach"],
)
def test_a_model_with_no_network_inside_cannot_hide_either(forward):
    x, y = images()
    result = evaluate(Around(Linear().weight, forward), dataset=(x, y), **QUICK)
    assert verdicts(result, "worst_case") == provably_robust(x, y).tolist()


def test_a_defense_is_given_logits_by_a_model_of_probabilities():
    npr = load_model("npr.starter")
    plain, squashed = (
        evaluate(model, "trim-entropy", attacks="pgd")
        for model in (npr, nn.Sequential(npr, nn.Sigmoid()))
    )
    assert verdicts(plain) == verdicts(squashed)
    assert "probabilities" in squashed.flags and "probabilities" not in plain.flags


class Hidden(nn.Module):
    """Answers with a linear model that no tap can find, while the detector points elsewhere."""

    def __init__(self, offers):
        super().__init__()
        self.secret = Linear().weight.detach().numpy()
        if offers == "surrogate":
            self.surrogate = Linear().forward
        if offers == "objective":
            self.objective = lambda x, labels: (2 * labels - 1) * Linear()(x)
        if offers == "a misleading surrogate":
            self.surrogate = lambda x: x.mean((1, 2, 3))

    def forward(self, x):
        logit = torch.from_numpy(((x.detach().numpy() - 0.5) * self.secret).sum((1, 2, 3)))
        return logit if hasattr(self, "soft") else logit.sign()


def elsewhere():
    return Around(None, lambda m, x: x[:, 0, 0, 0] - 0.5 + 9)


@pytest.mark.parametrize("offers", ["surrogate", "objective"])
def test_what_a_defense_offers_is_used(offers):
    x, y = images()
    result = evaluate(elsewhere(), Hidden(offers), (x, y), **QUICK)
    assert verdicts(result, "worst_case") == provably_robust(x, y).tolist()


def test_a_misleading_surrogate_gains_nothing():
    x, y = images()
    result = evaluate(Linear(), Hidden("a misleading surrogate"), (x, y), **QUICK)
    assert verdicts(result, "worst_case") == provably_robust(x, y).tolist()


def test_flags_say_when_the_attacks_are_blind():
    assert "blind" in evaluate(elsewhere(), Hidden(""), images(), **QUICK).flags
    soft = Hidden("")
    soft.soft = True
    result = evaluate(elsewhere(), soft, images(), attacks="worst_case", protocol="standard")
    assert "black-box-beats-white-box" in result.flags


def test_too_short_an_attack_is_flagged_and_lowers_best_known(fake_attack):
    fake_attack("adaptive", lambda context, batch, settings: batch.x)
    protocol = write("feeble.toml", "pgd.steps = 1")
    settings = {"attacks": "worst_case", "protocol": protocol, "eps": "0.5/255"}
    result = evaluate("npr", **settings)
    assert "not-converged" in result.flags
    assert result.totals["best_known"].accuracy < result.accuracy["worst_case"]
    assert evaluate("npr", **settings).flags == result.flags


def test_an_honest_model_raises_no_flag():
    assert evaluate(Linear(), dataset=images(), protocol="quick").flags == []
    assert evaluate("npr", **QUICK).flags == []


def test_replayed_accuracy_above_clean_is_flagged():
    assert "replayed-above-clean" in evaluate("npr", "trim", attacks="pgd").flags


def test_a_refused_run_keeps_its_flag_and_no_number():
    with pytest.raises(UserError):
        evaluate(Linear(), fakes.defense(lambda m, x: m(x) - m(x).mean()), images(), **QUICK)
    assert query("SELECT flags FROM runs")["flags"][0].tolist() == ["batch-dependent"]
    assert query("FROM leaderboard").empty


def test_wrong_answers_that_long_steps_miss_raise_no_flag():
    """Only a narrow band of brightness is real, and a step of a quarter leaps over it."""
    banded = Around(None, lambda m, x: (x.mean((1, 2, 3)) - 0.61).abs() - 0.06)
    x, y = torch.full((2, 3, 8, 8), 0.75), torch.ones(2, dtype=torch.long)
    result = evaluate(banded, dataset=(x, y), **QUICK)
    assert result.accuracy["worst_case"] == 1
    assert "unbounded-attack-fails" not in result.flags
