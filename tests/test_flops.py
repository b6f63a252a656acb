"""The cost of an answer, against counts made by hand."""

import pytest

from aigibench import evaluate, query
from toys import write

MODELS = """
import torch
from torch import nn

class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.head = nn.Conv2d(3, 4, 8, 8), nn.Linear(64, 1)

    def forward(self, x):
        return self.head(self.conv(x).flatten(1))

class Inferring(Plain):
    @torch.inference_mode()
    def forward(self, x):
        return super().forward(x)

class Attending(Plain):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x):
        tokens = self.conv(x).flatten(2).mT
        return self.head(self.attention(tokens, tokens, tokens, need_weights=False)[0].flatten(1))

class Outside(nn.Module):
    def forward(self, x):
        return torch.from_numpy(x.detach().numpy().mean((1, 2, 3)) - 0.5)

class Twice(nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, x):
        return self.detector(x) + self.detector(x @ torch.eye(32).flip(0))
"""
PLAIN = 2 * (16 * 4 * 3 * 8 * 8 + 64)


def flops(model, defense="none"):
    write("mine.py", MODELS)
    evaluate(f"mine.py:{model}", defense, attacks="clean", n=4, resize=32)
    return query("SELECT flops FROM leaderboard")["flops"].dropna().tolist()


@pytest.mark.parametrize(
    ("model", "defense", "expected"),
    [
        ("Plain", "none", [PLAIN]),
        ("Inferring", "none", [PLAIN]),
        ("Attending", "none", [PLAIN + 2 * (4 * 16 * 4 * 4 + 2 * 16 * 16 * 4)]),
        ("Plain", "mine.py:Twice", [2 * PLAIN + 2 * 3 * 32**3]),
        ("Outside", "mine.py:Twice", []),
    ],
)
def test_a_run_stores_the_flops_of_one_answer(model, defense, expected):
    assert flops(model, defense) == expected


def test_a_count_that_fails_leaves_the_run_whole(monkeypatch):
    monkeypatch.setattr("aigibench.engine.flops.flop_registry", None)
    assert flops("Plain") == []
    assert query("SELECT n FROM leaderboard")["n"].tolist() == [4]
