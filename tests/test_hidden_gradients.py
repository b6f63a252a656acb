"""Defenses that hide their network from the attacks either fall or are reported as blind."""

import numpy as np
import pytest
import torch

import fakes
from aigibench import evaluate, load_model, query
from toys import Around, Brightness, Linear, images, provably_robust, verdicts

QUICK = {"attacks": "worst_case", "protocol": "quick"}
HIDDEN = """six_channels six_channels_after_numpy Neighbours neighbours_in_torch three_votes
secret_rearrangement secret_rearrangement_in_numpy frozen_script frozen_script_after_pillow
argmax_in_inference_mode"""


@pytest.mark.parametrize("name", HIDDEN.split())
def test_a_hidden_network_falls_though_the_detector_is_a_decoy(name):
    npr = load_model("npr.starter")
    result = evaluate(Brightness(), lambda decoy: getattr(fakes, name)(npr), crop=32, n=24, **QUICK)
    assert result.accuracy["clean"] >= 0.6
    assert result.accuracy["worst_case"] == 0


@pytest.mark.parametrize("as_model", [False, True], ids=["defense", "model"])
@pytest.mark.parametrize(
    "name", ["stacked_under_no_grad", "votes_of_copies", "rounded_and_rearranged", "frozen"]
)
def test_a_robust_detector_keeps_its_figure_inside_the_same_wrappers(name, as_model):
    wrap, (x, y) = getattr(fakes, name), images(20)
    entry = (wrap(Linear()), "none") if as_model else (Brightness(), lambda decoy: wrap(Linear()))
    result = evaluate(*entry, (x, y), **QUICK)
    assert verdicts(result, "worst_case") == provably_robust(x, y).tolist()


def test_a_coin_scores_half():
    coin = Around(None, lambda m, x: torch.randn(len(x)))
    result = evaluate(coin, dataset=images(20), **QUICK)
    assert result.accuracy["worst_case"] == pytest.approx(0.5, abs=0.075)  # 3 sigma of 400 draws


def test_a_constant_guess_scores_half_and_is_not_blind():
    result = evaluate(Around(None, lambda m, x: torch.ones(len(x))), dataset=images(20), **QUICK)
    assert result.accuracy["worst_case"] == 0.5
    assert "collapsed" in result.flags and "blind" not in result.flags


def opaque(score):
    """Hard labels from NumPy."""

    def forward(m, x):
        return torch.from_numpy(np.sign(score(x.detach().numpy() - 0.5).sum((1, 2, 3))))

    return Around(None, forward)


def test_an_opaque_model_that_keeps_images_is_blind_and_has_no_worst_case(cli):
    weight = Linear().weight.detach().numpy()
    result = evaluate(opaque(lambda x: x * weight), dataset=images(20), **QUICK)
    assert "blind" in result.flags
    assert "worst_case" not in result.accuracy
    assert query("SELECT worst_case, best_known, rank FROM leaderboard").isna().all(axis=None)
    assert "would give them a gradient" in cli("leaderboard").out


def test_an_opaque_model_that_the_labels_break_gets_its_zero():
    x = torch.full((8, 3, 8, 8), 0.5) + 0.01 * torch.randn(8, 3, 8, 8, generator=torch.Generator())
    y = (x - 0.5).sum((1, 2, 3)) > 0
    result = evaluate(opaque(lambda x: x), dataset=(x, y.long()), **QUICK)
    assert (result.accuracy["clean"], result.accuracy["worst_case"]) == (1, 0)
