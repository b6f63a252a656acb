"""Luck counts for neither side."""

import random

import numpy as np
import pytest
import torch

from aigibench import UserError, evaluate
from toys import Around, Linear, images, provably_robust, verdicts, write

SHORT = (
    "apgd = { steps = 5 }\nfab = { steps = 5 }\nsquare = { queries = 100 }\npaths = { points = 4 }"
)


def run(forward, n=24, **settings):
    protocol = write("short.toml", SHORT)
    settings = {"attacks": "worst_case", "protocol": protocol} | settings
    return evaluate(Linear(), lambda detector: Around(detector, forward), images(n), **settings)


@pytest.mark.parametrize(
    "coin",
    [
        lambda m, x: torch.randn(len(x)),
        lambda m, x: torch.from_numpy(np.random.randn(len(x))),
        lambda m, x: torch.full((len(x),), random.random() - 0.5),
    ],
    ids=["torch", "numpy", "one draw per batch"],
)
def test_a_coin_flip_scores_half(coin):
    result = run(coin)
    assert "random" in result.flags
    assert result.accuracy["worst_case"] == pytest.approx(0.5, abs=0.07)  # 3 sigma of 480 draws
    worst = [row for row in result.rows if row.attack == "worst_case"]  # not capped by `clean`
    assert np.mean([row.correct for row in worst]) == pytest.approx(0.5, abs=0.07)
    assert any(row.correct != row.pick for row in worst)  # fresh draws score what others picked


def test_faint_noise_changes_no_verdict():
    result = run(lambda m, x: m(x + 1e-5 * torch.randn_like(x)))
    assert verdicts(result, "worst_case") == provably_robust(*images(24)).tolist()


def test_draws_do_not_depend_on_batch_size_or_route():
    def noisy(m, x):
        return m(x + 0.1 * torch.randn_like(x))

    usual = run(noisy, 12)
    other = run(noisy, 12, batch_size=2, results="other", attacks="pgd,adapt1,aa,adaptive")
    assert verdicts(usual, "worst_case") == verdicts(other, "worst_case")
    assert any(0 < verdict < 1 for verdict in verdicts(usual, "worst_case"))


def test_randomness_on_a_hidden_branch_is_caught():
    def sometimes(m, x):
        off_grid = ((x * 255).round() - x * 255).abs().amax() > 0.1 and len(x) > 2
        return m(x) + torch.randn(len(x)) if off_grid else m(x)

    with pytest.raises(UserError, match="random = True"):
        run(sometimes, attacks="pgd", eps="1.5/255")
