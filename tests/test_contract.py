"""Models and inputs that would give a wrong number are refused, with the cause."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from aigibench import UserError, evaluate
from toys import Around, Linear, images, small_cnn, verdicts

QUICK = {"attacks": "pgd", "protocol": "quick"}


@pytest.mark.parametrize(
    ("change", "seen"),
    [
        (lambda x: x * 255, r"\[0, 255\].*Divide"),
        (lambda x: (x * 255).byte(), r"\[0, 255\]"),
        (lambda x: (x - 0.5) / 0.25, r"\[-2, 2\].*normalisation"),
        (lambda x: x.permute(0, 2, 3, 1), r"\(40, 8, 8, 3\)"),
        (lambda x: x * torch.nan, "nan"),
    ],
)
def test_images_in_another_range_are_refused(change, seen):
    x, y = images()
    with pytest.raises(UserError, match=seen):
        evaluate(Linear(), dataset=(change(x), y))
    assert not list(Path().iterdir())


def test_labels_must_be_zero_or_one():
    x, y = images()
    with pytest.raises(UserError, match="0 for real and 1 for fake"):
        evaluate(Linear(), dataset=(x, 2 * y - 1))


def test_train_mode_is_overridden_and_the_module_is_left_as_it_came():
    model = nn.Sequential(nn.Dropout(), small_cnn())
    expected = evaluate(model.eval(), dataset=images(), results="eval", **QUICK)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    result = evaluate(model.train(), dataset=images(), **QUICK)
    assert (result.run_id, verdicts(result)) == (expected.run_id, verdicts(expected))
    assert all(torch.equal(before[key], value) for key, value in model.state_dict().items())
    assert all(part.training for part in model.modules())
    assert all(p.requires_grad and p.grad is None for p in model.parameters())


def test_the_callers_random_state_is_left_alone():
    x, y = images()
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    evaluate(Linear(), dataset=(x, y), attacks="aa", protocol="quick")
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()


class Drifting(Linear):
    def __init__(self, after=0):
        super().__init__()
        self.calls, self.after = 0, after

    def forward(self, x):
        self.calls += 1
        return super().forward(x) + max(0, self.calls - self.after)


class Counting(Linear):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen += 1
        return super().forward(x)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Around(Linear(), lambda m, x: m(x) - m(x).mean()), "mixes the images of a batch"),
        (Around(Linear(), lambda m, x: m(x).cumsum(0)), "mixes the images of a batch"),
        (nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False), Linear()), "mixes"),
        (Drifting(), "keeps state"),
        (Drifting(after=20), "keeps state"),
        (Counting(), "keeps state: its buffer .*seen"),
        (Around(Linear(), lambda m, x: m(x) * torch.nan), "NaN"),
        (Around(Linear(), lambda m, x: x.mean((2, 3))), "3 scores per image.*--fake-class"),
        (Around(Linear(), lambda m, x: "fake"), "must return a tensor"),
        (Linear(side=5), "fails on images of 8x8 px"),
    ],
)
def test_unsound_models_are_refused(model, cause):
    with pytest.raises(UserError, match=cause):
        evaluate(model, dataset=images(), **QUICK)
    assert not list(Path().rglob("pgd*"))


def test_a_refused_model_gets_its_buffers_back():
    model = Counting()
    with pytest.raises(UserError):
        evaluate(model, dataset=images(), **QUICK)
    assert model.seen == 0


def test_a_defense_is_checked_too():
    with pytest.raises(UserError, match=r"The defense .* mixes"):
        evaluate(Linear(), lambda d: Around(d, lambda m, x: m(x).roll(1)), images(), **QUICK)
