"""FerretNet, LFM and Tiny-LaDeDa, whose fast forms must equal the published networks."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

from aigibench import load_model, names
from aigibench.data.selection import as_tensor
from aigibench.entries import cards, zoo
from aigibench_zoo.detectors import ferretnet
from aigibench_zoo.layers import conv_norm

REFERENCE = json.loads((Path(__file__).parent / "data/small_detectors.json").read_text())


@pytest.mark.parametrize("name", REFERENCE)
def test_it_has_the_published_tensors(name):
    card = cards.read(names.find("checkpoint", name))
    state = zoo.build(name.partition(".")[0], card, name).network.state_dict()
    assert {key: list(tensor.shape) for key, tensor in state.items()} == REFERENCE[name]["shapes"]


@pytest.mark.parametrize("name", REFERENCE)
@torch.no_grad()
def test_logits_match_the_authors(name, shared, monkeypatch):
    monkeypatch.setenv("AIGIBENCH_DATA", str(shared("weights").parent))
    detector = load_model(name)
    for path, expected in REFERENCE[name]["logits"].items():
        x = as_tensor([Image.open(shared(path)).convert("RGB")])
        assert detector(x).item() == pytest.approx(expected, abs=0.01)


def plain_median(x):
    windows = nn.functional.unfold(x, 3, padding=1).view(*x.shape[:2], 9, *x.shape[2:])
    return (windows * (torch.arange(9) != 4).view(9, 1, 1)).median(2).values


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_median_and_its_gradient_equal_those_of_sorting(layout):
    torch.manual_seed(0)
    x = torch.randn(2, 3, 13, 18).contiguous(memory_format=layout).requires_grad_()
    for values in (x, x.detach(), x.round(), x.detach().round()):  # rounding makes ties
        assert torch.equal(ferretnet.masked_median(values), plain_median(values))
    weights = torch.randn(x.shape)
    ours, plain = (
        torch.autograd.grad((median(x) * weights).sum(), x)[0]
        for median in (ferretnet.masked_median, plain_median)
    )
    assert torch.allclose(ours, plain, atol=1e-6)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_a_folded_norm_equals_the_two_layers(training, bias):
    torch.manual_seed(0)
    conv, norm = nn.Conv2d(3, 4, 3, 2, 1, bias=bias), nn.BatchNorm2d(4).train(training)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 2)
    x = torch.rand(2, 3, 9, 9)
    assert torch.allclose(conv_norm(x, conv, norm), norm(conv(x)), atol=1e-5)
