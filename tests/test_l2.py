"""The L2 threat model, and the smallest 8-bit change, against a linear detector's closed forms."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyautoattack.fab_projections import projection_l2

from aigibench import UserError, analyze, evaluate, protocols, query
from aigibench.attacks.fab import onto_plane
from aigibench.threat_model import L2, ThreatModel
from toys import BRIGHTNESS, Around, Linear, encoded, images, noise, verdicts, write

QUICK = {"protocol": "quick", "norm": "l2"}


def provably_robust(x, labels, eps):
    """The worst change is a multiple of the weights, cut off at 0 and 1."""
    model, x = Linear().double(), x.double()
    way = -(2 * labels - 1).view(-1, 1, 1, 1) * model.weight.detach()
    low, high = torch.zeros(len(x), 1, 1, 1).double(), torch.full((len(x), 1, 1, 1), 100.0).double()
    for _ in range(60):
        middle = (low + high) / 2
        fits = ((x + middle * way).clamp(0, 1) - x).square().sum((1, 2, 3), True) <= eps**2
        low, high = middle.where(fits, low), high.where(fits, middle)
    return ((model((x + low * way).clamp(0, 1)) > 0) == labels.bool()).tolist()


@pytest.mark.parametrize("eps", [0.125, 0.4, 0.6])
def test_the_worst_case_of_a_linear_detector_is_the_closed_form(eps):
    x, y = images(200)
    result = evaluate(Linear(), dataset=(x, y), attacks="worst_case", eps=eps, **QUICK)
    assert verdicts(result, "worst_case") == provably_robust(x, y, eps)
    assert 0 < result.accuracy["worst_case"] < result.accuracy["clean"] and result.flags == []


def test_every_bounded_attack_works_in_l2():
    x, y = images(40)
    attacks = "pgd,aa,fab,square,apgd,adapt1,adaptive"
    result = evaluate(Linear(), dataset=(x, y), attacks=attacks, eps=0.4, **QUICK)
    assert all(row.in_ball and row.l2 <= 0.4 + 2e-7 for row in result.rows)
    for attack in ("aa", "fab", "apgd", "adaptive"):
        assert verdicts(result, attack) == provably_robust(x, y, 0.4)
    found = result.accuracy
    assert found["aa"] <= found["pgd"] < found["adapt1"] < found["clean"]
    assert found["square"] < found["clean"] - 0.2


def test_a_defense_that_hides_its_gradient_falls_in_l2_too():
    def hidden(m, x):
        return (m((x * 63).round() / 63) > 0).float()

    result = evaluate(
        Linear(), lambda m: Around(m, hidden), images(20), attacks="worst_case", eps=1.5, **QUICK
    )
    assert result.accuracy["worst_case"] == 0


@given(st.integers(0, 2**31), st.floats(1e-3, 20), st.floats(1e-3, 10))
def test_a_projection_is_an_image_in_the_ball(seed, eps, spread):
    generator = torch.Generator().manual_seed(seed)
    x = (2 * torch.rand(3, 3, 9, 7, generator=generator) - 0.5).clamp(0, 1)
    far = x + spread * torch.randn(x.shape, generator=generator)
    points = ThreatModel(eps, L2(189)).project(far, x)
    assert (
        points.min() >= 0 and points.max() <= 1 and (L2().distance(points - x) <= eps + 2e-7).all()
    )


def test_fabs_projection_is_the_librarys():
    generator = torch.Generator().manual_seed(0)
    points, normal = (
        torch.rand(30, 50, generator=generator),
        torch.randn(30, 50, generator=generator),
    )
    offset = (points * normal).sum(1) + torch.linspace(-12, 12, 30)
    expected = projection_l2(points, normal, offset)
    torch.testing.assert_close(
        onto_plane(points, normal, offset, l2=True), expected, atol=1e-4, rtol=0
    )


def test_the_default_budget_follows_each_images_size_and_a_given_one_does_not():
    for i, side in enumerate((16, 16, 64, 64)):
        write(f"images/{('real', 'fake')[i % 2]}/{i}.png", encoded(noise(i, side, side) // 2 + 60))
    for eps, expected in ((None, [0.25, 0.25, 1, 1]), (2, [2] * 4)):
        result = evaluate(BRIGHTNESS, dataset="images", attacks="pgd", eps=eps, **QUICK)
        assert sorted(r.l2 for r in result.rows if r.attack == "pgd") == pytest.approx(
            expected, 1e-3
        )
    assert query("SELECT norm FROM leaderboard")["norm"].tolist() == ["l2", "l2"]


def test_naming_the_default_norm_changes_no_protocol():
    assert protocols.load("standard", norm="linf").digest == protocols.load("standard").digest
    own = protocols.load(write("mine.toml", 'norm = "l2"'))
    assert own.digest == protocols.load("standard", norm="l2").digest
    with pytest.raises(UserError, match="linf or l2"):
        protocols.load("standard", norm="l1")


def least_squared_levels(x, label):
    """Whole levels are added one by one, each where it gains most for what it costs."""
    weight, levels = Linear().weight.detach().flatten(), torch.zeros(x.numel())
    margin = Linear()(x[None]).item() * (2 * label - 1)
    room = 255 * torch.where(weight * (2 * label - 1) > 0, x.flatten(), 1 - x.flatten())
    while margin > 0:
        best = (weight.abs() / (2 * levels + 1) * (levels + 0.5 < room)).argmax()
        levels[best], margin = levels[best] + 1, margin - weight[best].abs().item() / 255
    return levels.square().sum().item()


def test_the_smallest_change_of_a_linear_detector_is_found():
    x, y = images(12)
    result = evaluate(Linear(), dataset=(x, y), attacks="smallest")
    rows = [row for row in result.rows if row.attack == "smallest"]
    expected = [least_squared_levels(*pair) for pair in zip(x, y.tolist(), strict=True)]
    assert [(255 * row.l2) ** 2 for row in rows] == pytest.approx(expected, rel=0.03)
    assert all(row.correct == row.correct_8bit == 0 for row in rows)
    sizes = torch.tensor([10 * math.log10(192 * 255**2 / size) for size in expected if size])
    assert result.median_psnr == pytest.approx(sizes.quantile(0.5).item(), abs=0.15)


def test_several_entries_share_one_curve_with_a_grid_of_ones_own(cli):
    found = analyze("smallest", Linear(), ["none", "jpeg"], images(8), grid="95,5,35").table
    assert found["psnr"].tolist() == [95, 35, 5] * 2
    for _, entry in found.groupby("defense"):
        assert entry["accuracy"].is_monotonic_decreasing
        assert entry["accuracy"].iloc[0] > 0.5 and entry["accuracy"].iloc[-1] == 0
    assert "median_psnr" in cli("analyze smallest --model npr -n 2 --grid 60,50").out
    assert "PSNRs in dB" in cli("analyze smallest --model npr --grid 8/255").err
    table = analyze(
        "epsilon", Linear(), dataset=images(8), attacks="pgd", grid=["3/255", 0.2]
    ).table
    assert table["eps"].tolist() == [0, 3 / 255, 0.2]
