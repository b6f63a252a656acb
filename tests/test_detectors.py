"""Every detector of the zoo trains, loads and can be attacked."""

import numpy as np
import pytest
import torch
from torch import nn

from aigibench import evaluate, load_model, names, train
from aigibench.entries import checkpoints
from aigibench.entries.factories import zoo_module
from aigibench_zoo import clip, srm
from aigibench_zoo.detectors import patchcnn, safe


@pytest.mark.parametrize("model", names.available("detector"))
def test_it_trains_loads_and_passes_gradients(model, small_clip):
    name = train(model, n=4, epochs=1, scratch=True)
    detector = load_model(name)
    x = torch.rand(2, 3, 32, 32, requires_grad=True)
    (gradient,) = torch.autograd.grad(detector(x).sum(), x)
    assert gradient.isfinite().all() and (gradient != 0).float().mean() > 0.5
    assert not any(key.startswith("backbone") for key in checkpoints.own_state(detector.network))
    assert evaluate(name, attacks="pgd", n=2).run.model == name


@pytest.mark.parametrize(
    ("model", "arguments", "parameters"),
    [
        ("birdlotfi", {}, 84_001),
        ("commfor", {}, 21_666_049),
        ("commfor", {"resolution": 384}, 21_811_969),
        # Less the unused output projections: two in each of two layers.
        ("dualstream", {}, 7_989_636 - 4 * (256 * 256 + 256)),
        # Less the frozen SRM filters, which are a buffer here.
        ("enet", {}, 43_736_054 - 90 * 25),
    ],
)
def test_sizes_are_the_authors(model, arguments, parameters):
    with torch.device("meta"):
        network = zoo_module("detector", model).build(**arguments)
    assert sum(p.numel() for p in network.parameters()) == parameters


def test_enet_runs_unpadded_at_its_own_size():
    with torch.device("meta"):
        assert zoo_module("detector", "enet").build(233)(torch.rand(2, 3, 233, 233)).shape == (2,)


def test_rine_has_the_published_keys_and_reads_each_blocks_second_norm(small_clip):
    model = (
        zoo_module("detector", "rine")
        .build(small_clip[clip.WEIGHTS["repo"]], layers=4, width=8)
        .eval()
    )
    layers = [f"proj{i}.{j}" for i in (1, 2) for j in (1, 4, 7, 10)] + [
        "head.0",
        "head.3",
        "head.6",
    ]
    keys = {"alpha"} | {f"{layer}.{part}" for layer in layers for part in ("weight", "bias")}
    assert set(checkpoints.own_state(model)) == keys

    x, seen = torch.rand(2, 3, 224, 224), []
    for block in model.backbone.blocks:
        block.norm2.register_forward_hook(lambda module, inputs, output: seen.append(output[:, 0]))
    model.backbone(model.normalize(x))
    mixed = (model.alpha.softmax(1) * model.proj1(torch.stack(seen, 1))).sum(1)
    assert torch.allclose(model(x), model.head(model.proj2(mixed)), atol=1e-7)


@pytest.mark.parametrize(("height", "width"), [(8, 8), (7, 10)])
def test_safes_band_is_the_wavelets(height, width):
    x = torch.rand(1, 3, height, width)
    padded = np.pad(x, [(0, 0), (0, 0), (2, 2 + height % 2), (2, 2 + width % 2)], "symmetric")
    kernel = torch.tensor([[0.5, -0.5], [-0.5, 0.5]]).expand(3, 1, 2, 2)
    expected = nn.functional.conv2d(torch.from_numpy(padded), kernel, stride=2, groups=3)
    assert torch.allclose(safe.diagonal_band(x), expected, atol=1e-6)


def test_patchcnn_reads_whole_patches():
    x = torch.rand(2, 3, 9, 14)
    unshuffled = nn.functional.pixel_unshuffle(x[:, :, :8, :12], 4)
    assert patchcnn.patches(x).equal(unshuffled.unflatten(1, (3, 16)).transpose(1, 2).flatten(1, 2))


def test_srm_filters_are_distinct_and_ignore_flat_colour():
    filters = srm.filters().flatten(1)
    assert len(filters.unique(dim=0)) == 30
    assert torch.allclose(filters.sum(1), torch.zeros(30), atol=1e-6)
    assert filters[:, 12].tolist() == [-1] * 30
