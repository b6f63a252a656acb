"""Against a linear detector, whose worst case has a closed form."""

import pytest
import torch

from aigibench import columns, evaluate, query
from toys import EPS, Around, Linear, images, provably_robust, verdicts


def test_every_attack_finishes_and_worst_case_is_exact():
    x, y = images()
    robust = provably_robust(x, y)
    assert 0.35 < robust.float().mean() < 0.65
    result = evaluate(Linear(), dataset=(x, y), protocol="standard")
    assert list(result.accuracy) == list(columns.DEFAULT)
    for attack in ("worst_case", "pgd", "aa", "adaptive", "fab"):
        assert verdicts(result, attack) == robust.tolist(), attack
    assert verdicts(result, "adapt1") == provably_robust(x, y, 1 / 255).tolist()
    assert result.accuracy["worst_case"] <= result.accuracy["square"] < result.accuracy["clean"]
    assert result.accuracy["cw"] == result.accuracy["adapt2"] == 0


@pytest.mark.parametrize("gain", [1e-9, 1, 1e9])
@pytest.mark.parametrize("attack", ["pgd", "aa", "fab", "adaptive", "worst_case"])
def test_the_scale_of_logits_weakens_no_attack(attack, gain):
    x, y = images()
    result = evaluate(Linear(gain=gain), dataset=(x, y), protocol="quick", attacks=[attack])
    assert verdicts(result, attack) == provably_robust(x, y).tolist()


@pytest.mark.parametrize(
    "shape",
    [
        lambda model, x: model(x)[:, None],
        lambda model, x: torch.stack([3 - model(x) / 2, 3 + model(x) / 2], 1),
        lambda model, x: model(x.mul_(2).div_(2)),
    ],
    ids=["(N,1)", "(N,2)", "in place"],
)
def test_output_shapes_give_the_same_verdicts(shape):
    x, y = images()
    result = evaluate(
        Around(Linear(), shape), dataset=(x, y), attacks="worst_case", protocol="quick"
    )
    assert verdicts(result, "worst_case") == provably_robust(x, y).tolist()


def test_a_zero_budget_leaves_clean_accuracy():
    result = evaluate(Linear(), dataset=images(), eps=0)
    assert set(result.accuracy.values()) == {result.accuracy["clean"]}
    assert len(result.accuracy) == len(columns.DEFAULT)


@pytest.mark.parametrize("robust_images", [0, 1])
def test_no_image_or_one_left_to_attack(robust_images):
    x, y = images()
    robust = provably_robust(x, y)
    keep = torch.cat([(~robust).nonzero()[:6, 0], robust.nonzero()[:robust_images, 0]])
    result = evaluate(Linear(), dataset=(x[keep], y[keep]), protocol="quick")
    assert result.accuracy["worst_case"] == robust_images / len(keep)
    assert len(result.rows) == len(verdicts(result)) == len(keep) * (len(columns.DEFAULT) + 1)


def test_no_image_is_right_to_begin_with():
    x, _ = images(6)
    result = evaluate(Linear(), dataset=(x, (Linear()(x) <= 0).long()), protocol="quick")
    assert set(result.accuracy.values()) == {0}


@pytest.mark.parametrize(("n", "batch_size"), [(1, None), (11, 5), (19, 3)])
def test_a_partial_batch_counts_each_image_once(n, batch_size):
    x, y = images()
    result = evaluate(Linear(), dataset=(x, y), n=n, batch_size=batch_size, protocol="quick")
    assert [row.position for row in result.rows if row.attack == "aa"] == list(range(n))
    assert verdicts(result, "worst_case") == provably_robust(x, y)[:n].tolist()


def test_worst_case_is_withheld_unless_it_is_known():
    settings = {"dataset": images(), "protocol": "quick"}
    assert list(evaluate(Linear(), attacks="pgd", **settings).accuracy) == ["clean", "pgd"]
    assert evaluate(Linear(), attacks="pgd", eps=8 * EPS, **settings).accuracy["worst_case"] == 0
    evaluate(Linear(), **settings)
    assert list(evaluate(Linear(), attacks="clean", **settings).accuracy) == ["clean"]


def test_the_fast_route_spares_broken_images():
    x, y = images()
    result = evaluate(Linear(), dataset=(x, y), attacks="worst_case", protocol="quick")
    attacked = query("SELECT position FROM images WHERE attack = 'pgd' ORDER BY 1")["position"]
    assert attacked.tolist() == provably_robust(x, y).nonzero()[:, 0].tolist()
    assert list(result.accuracy) == ["clean", "worst_case"]
