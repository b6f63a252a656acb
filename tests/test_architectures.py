"""Against logits from the authors' own code, for generated weights and inputs."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from aigibench import evaluate
from aigibench.entries.factories import zoo_module

REFERENCE = json.loads((Path(__file__).parent / "data/architectures.json").read_text())


def uniform(name, shape):
    return torch.tensor(np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape))


def generated(name, shape):
    u = uniform(name, shape)
    if len(shape) > 1:
        return u * np.sqrt(4 / np.prod(shape[1:]))
    if name.endswith("num_batches_tracked"):
        return torch.tensor(0)
    return 1 + u / 2 if name.endswith(("weight", "running_var")) else u / 10


@pytest.mark.parametrize("name", ["cnnspot", "npr", "freqnet"])
def test_logits_match_the_authors(name):
    model = zoo_module("detector", name).build().eval()
    model.load_state_dict({k: generated(k, v) for k, v in REFERENCE[name]["tensors"].items()})
    for size, expected in REFERENCE[name]["logits"].items():
        x = (uniform(size, (2, 3, *map(int, size.split("x")))) + 1) / 2
        x[1] = x[1] / 4 + 0.3
        assert model(x.float()).flatten().tolist() == pytest.approx(expected, rel=1e-4)


def test_npr_drops_an_odd_last_row_and_column():
    model, x = zoo_module("detector", "npr").build().eval(), torch.rand(2, 3, 33, 35)
    assert torch.equal(model(x), model(x[:, :, :32, :34]))


def test_the_shipped_weights_reach_90_percent_on_starter():
    assert evaluate("npr", attacks="clean", n=400).accuracy["clean"] >= 0.9


def test_the_shipped_weights_reach_95_percent_on_cifake(shared):
    result = evaluate("npr", dataset="cifake", data=shared("cifake"), attacks="clean", n=5000)
    assert result.accuracy["clean"] >= 0.95
