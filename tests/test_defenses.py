"""The defining property of each test-time defense, against an independent calculation."""

import io
import shutil
import sys
from pathlib import Path

import cv2
import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, stats
from torch import nn

from aigibench import UserError, evaluate, query
from aigibench.data.selection import as_tensor
from aigibench.entries import fingerprint
from aigibench_zoo.defenses import diffpure, fsqueeze, jpeg, smoothing, tpap, trim
from toys import EPS, Around, Linear, images, noise, write

X = as_tensor([noise(0, 16, 12), noise(1, 16, 12)])
SHORT = "draws = 2\napgd.steps = 2\nfab.steps = 2\nsquare.queries = 4\n"
SHORT += "paths = { steps = 4, points = 2 }\n"
SHORT += "adapt2 = { rounds = 1, steps = 2 }"


def test_jpeg_gives_the_detector_the_decoded_file():
    Image.fromarray(noise(1, 16, 12)).save(file := io.BytesIO(), "JPEG", quality=60)
    expected = cv2.imdecode(np.frombuffer(file.getvalue(), np.uint8), cv2.IMREAD_COLOR_RGB)
    assert torch.allclose(
        jpeg.build(nn.Identity(), 60)(X)[1], as_tensor([expected])[0], atol=1.1 / 255
    )


def test_smoothing_votes_as_the_normal_distribution_says():
    model, x = Linear(), 0.4 + images(6)[0] / 5
    expected = stats.norm.cdf((model(x) / (0.05 * model.weight.norm())).detach())
    torch.manual_seed(0)
    assert (smoothing.build(model, 0.05, 2001)(x) + 0.5).tolist() == pytest.approx(
        expected, abs=0.04
    )


def test_the_squeezers():
    assert np.array_equal(
        fsqueeze.median(X), ndimage.median_filter(X, (1, 1, 2, 2), mode="reflect")
    )
    levels = fsqueeze.bit_depth(X)
    assert len(levels.unique()) == 32 and (levels - X).abs().max() <= 0.5 / 31

    edge = torch.where(torch.arange(32) < 16, 60, 190).expand(1, 3, 32, 32) / 255
    grain = torch.randn(1, 1, 32, 32, generator=torch.Generator().manual_seed(0)).round() / 255
    assert (fsqueeze.non_local_means(edge + grain) - edge).abs().mean() < 0.7 * grain.abs().mean()


def test_fsqueeze_inverts_the_twentieth_that_squeezing_moves_most():
    model, (x, y) = Linear(gain=0.2), images(200)
    defense = fsqueeze.build(model)
    defense.calibrate([(x, y)])

    def probabilities(x):
        return torch.stack([torch.zeros(len(x)), model(x)], 1).softmax(1)

    shifts = [
        (probabilities(x) - probabilities(squeeze(x))).abs().sum(1)
        for squeeze in fsqueeze.SQUEEZERS.values()
    ]
    inverted = ((defense(x) > 0) != (model(x) > 0)).nonzero()[:, 0]
    assert set(inverted.tolist()) == set(torch.stack(shifts).amax(0).topk(10).indices.tolist())
    assert torch.equal(fsqueeze.build(model, "classify", "bits")(x), model((x * 31).round() / 31))


def test_tpap_steps_away_from_the_predicted_label():
    model, x = Linear(), 0.25 + images()[0] / 2
    expected = model(x) - model(x).sign() * EPS * model.weight.abs().sum()
    with torch.no_grad():
        assert torch.allclose(tpap.build(model)(x), expected, atol=1e-4)


def test_trim_crops_each_image_on_its_own():
    ramp = torch.linspace(0, 1, 32).expand(64, 3, 32, 32)
    torch.manual_seed(0)
    rows = trim.blur_crop_flip(ramp)[:, 0, 16]
    spans = rows[:, 0] - rows[:, -1]
    assert (rows.diff() <= 1e-6).all()  # mirrored
    assert len(rows.unique(dim=0)) > 20
    assert np.sqrt(0.5 * 3 / 4) - 0.08 < spans.min() < 0.75 < spans.max() <= 1


@pytest.mark.parametrize(
    ("architecture", "window", "random"),
    [
        ("cnnspot", (3.87, 38.2), True),
        ("univfd", (0.91, 16.7), True),
        ("freqnet", (2.93, 50.0), False),
    ],
)
def test_trims_published_entropy_bounds_are_these_windows_of_logits(architecture, window, random):
    detector = Around(None, lambda m, x: 100 * x.mean((1, 2, 3)))
    detector.architecture = architecture
    defense = trim.build(detector, "paper")
    logits = torch.tensor([edge * side for edge in window for side in (0.98, 1.02)])
    x = logits.view(-1, 1, 1, 1).expand(-1, 3, 8, 8) / 100
    assert (defense(x) > 0).tolist() == [False, True, True, False]
    assert defense.random == random


@pytest.fixture
def small_ddpm():
    torch.manual_seed(0)
    blocks = {
        "down_block_types": ["DownBlock2D"],
        "up_block_types": ["UpBlock2D"],
        "block_out_channels": [8],
    }
    unet = diffusers.UNet2DModel(
        16, norm_num_groups=2, layers_per_block=1, add_attention=False, **blocks
    )
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained("ddpm")
    return "ddpm"


def test_diffpure_is_ancestral_sampling_from_a_noised_image(small_ddpm):
    defense, x = diffpure.build(nn.Identity(), small_ddpm, t=5).eval(), images(2, 16)[0]
    betas = torch.linspace(1e-4, 0.02, 1000)
    kept = torch.cat([torch.ones(1), (1 - betas).cumprod(0)])
    torch.manual_seed(1)
    z = kept[5].sqrt() * (2 * x - 1) + (1 - kept[5]).sqrt() * torch.randn(x.shape)
    for t in range(5, 0, -1):
        beta, now, before = betas[t - 1], kept[t], kept[t - 1]
        clean = ((z - (1 - now).sqrt() * defense.unet(z, t - 1).sample) / now.sqrt()).clamp(-1, 1)
        z = (before.sqrt() * beta * clean + (1 - beta).sqrt() * (1 - before) * z) / (1 - now)
        z = z + ((1 - before) / (1 - now) * beta).sqrt() * torch.randn(x.shape)
    torch.manual_seed(1)
    assert torch.allclose(defense(x), ((z + 1) / 2).clamp(0, 1), atol=2e-3)
    assert torch.autograd.grad(defense.surrogate(x.requires_grad_()).sum(), x)[0].any()


def test_diffpure_has_one_identity_wherever_its_model_lies(small_ddpm):
    shutil.copytree(small_ddpm, "moved")
    first, moved = (diffpure.build(nn.Identity(), folder) for folder in (small_ddpm, "moved"))
    for digest in (fingerprint.code, fingerprint.weights):
        assert digest(first) == digest(moved)


@pytest.mark.parametrize(
    "defense",
    [
        "jpeg",
        "smoothing",
        "fsqueeze",
        "fsqueeze --option mode=classify",
        "trim --option denoiser=crop",
        "diffpure --option model=ddpm --option steps=2",
    ],
)
def test_each_runs_from_the_command_line(cli, defense, small_ddpm):
    write("short.toml", SHORT)
    command = (
        "eval --model npr -n 4 --protocol short.toml --attacks pgd,worst_case --eps 0.25 --json"
    )
    found = cli(f"{command} --defense {defense}").json
    stored = query("SELECT attack, avg(pick) AS pick FROM images GROUP BY 1").set_index("attack")
    assert stored["pick"]["worst_case"] < stored["pick"]["clean"]
    assert ("random" in found["flags"]) == any(
        word in defense for word in ("smooth", "crop", "diffpure")
    )


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, diffpure.__name__)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(UserError, match=r"pip install '\.\[diffusers\]'"):
        evaluate("npr", "diffpure")


def test_non_local_means_gets_its_colours_in_opencvs_order():
    """The authors pass RGB. The manual gives the difference."""
    pixels = noise(0, 32, 32) // 32 + np.array([200, 90, 20], np.uint8)
    denoised = cv2.fastNlMeansDenoisingColored(
        cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), None, 2, 2, 3, 13
    )
    expected = as_tensor([cv2.cvtColor(denoised, cv2.COLOR_BGR2RGB)])
    assert torch.equal(fsqueeze.non_local_means(as_tensor([pixels])), expected)
    assert "BGR" in (Path(__file__).parents[1] / "docs" / "defenses.md").read_text()
