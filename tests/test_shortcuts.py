"""Work that is skipped, or done another way, changes no result."""

import pytest
import torch
from torch import nn

from aigibench import randomness
from aigibench.adapter.matmul import LinearAsConvolution
from aigibench_zoo.defenses import trim
from toys import Around, Linear, aim, images


def trimmed(detector):
    defense = trim.Trim(detector, "crop")
    defense.limits = trim.Thresholds(1e-9, 0.68, 1, 1)
    return defense


def test_the_judge_calls_random_trim_as_it_is_written():
    """Twice for each image: once on it, and once on its denoised copy."""
    seen = []
    detector = Around(Linear(gain=0.3), lambda m, x: seen.append(len(x)) or m(x))
    defense = trimmed(detector)
    defense.limits = trim.Thresholds(0, 1, 1, 1)
    model, batch = aim(defense, *images(2), draws=20)
    seen.clear()
    with randomness.seeded(0):
        model.scores(batch.x, batch.seeds)
    assert sum(seen) == 2 * 20 * 2


def test_an_image_for_which_nothing_is_drawn_takes_one_call():
    calls = []

    def bright_ones_draw(m, x):
        calls.append(len(x))
        return m(x) + torch.randn(len(x)) if x.mean() > 0.9 else m(x)

    module = Around(Linear(), bright_ones_draw)
    module.random = True
    model = aim(module, *images(4), draws=20)[0]
    x = torch.stack([images(1)[0][0], torch.ones(3, 8, 8)])
    calls.clear()
    with randomness.seeded(0):
        logits = model.scores(x, [1, 2])
    assert [len(row.unique()) for row in logits] == [1, 20]
    assert sum(calls) <= 5 + 20


@pytest.mark.parametrize("shape", [(3, 40), (3, 600, 40), (2, 3, 5, 40)])
def test_linear_layers_give_the_same_as_convolutions(shape):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(40, 24), nn.GELU(), nn.Linear(24, 7, bias=False))
    x = torch.randn(shape, requires_grad=True)

    def outcome():
        y = model(x)
        return y, *torch.autograd.grad(y.square().mean(), [x, *model.parameters()])

    expected = outcome()
    with LinearAsConvolution() as mode:
        torch.testing.assert_close(outcome(), expected)
    assert mode.used == (len(shape) > 2)
