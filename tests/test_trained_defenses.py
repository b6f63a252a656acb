"""Each training loss against its value on a linear detector, whose worst examples are known."""

import random
import shlex

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torch.distributions import Bernoulli, kl_divergence
from torch.nn.functional import softplus

from aigibench import UserError, evaluate, files, load_model, names, train
from aigibench.data.dataset import Dataset
from aigibench.data.selection import select
from aigibench.entries import cards, defenses
from aigibench_zoo import adversary, imaging
from aigibench_zoo.defenses import (
    bounded_at,
    bounded_at_spatial,
    fast_at,
    fast_at_w10,
    fast_at_w10_aug,
    pgd_at,
    rat,
    tpap,
    trades,
    w10,
)
from toys import (
    EPS,
    Linear,
    encoded,
    images,
    linear_file,
    small_cnn,
    verdicts,
    write,
    write_folder,
)

MODEL = Linear(gain=0.3)
X, Y = 0.25 + images()[0] / 2, images()[1]
SIGN = 2 * Y - 1
MARGIN = (SIGN * MODEL(X)).detach()
REACH = EPS * MODEL.weight.abs().sum().item()
TRAINED = [name for name in names.available("defense") if defenses.is_trained(name)]


class Watched(torch.nn.Module):
    """Keeps the batch that the loss is taken on."""

    def forward(self, x):
        if self.training:
            self.batch = x
        return MODEL(x)


@pytest.mark.parametrize("defense", [pgd_at, tpap])
def test_the_loss_is_taken_at_the_worst_corner(defense):
    assert defense.loss(MODEL, X, Y).item() == pytest.approx(
        softplus(REACH - MARGIN).mean().item(), rel=1e-4
    )


def test_fast_at_takes_one_long_step_from_a_random_start():
    torch.manual_seed(0)
    start = torch.empty_like(X).uniform_(-EPS, EPS)
    delta = (start - 10 / 255 * SIGN.view(-1, 1, 1, 1) * MODEL.weight.sign()).clamp(-EPS, EPS)
    torch.manual_seed(0)
    expected = softplus(-SIGN * MODEL(X + delta)).mean().item()
    assert fast_at.loss(MODEL, X, Y).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("defense", "clean_weight", "attacked_weight"), [(trades, 1, 0), (rat, 0.95, 0.15)]
)
def test_trades_and_rat_weigh_their_terms(defense, clean_weight, attacked_weight):
    torch.manual_seed(0)
    loss = defense.loss(watched := Watched(), X, Y)
    attacked = SIGN * MODEL(watched.batch)
    assert torch.allclose((attacked - MARGIN).abs(), torch.tensor(REACH), rtol=1e-3)
    divergence = kl_divergence(Bernoulli(logits=MARGIN), Bernoulli(logits=attacked))
    expected = (
        clean_weight * softplus(-MARGIN) + attacked_weight * softplus(-attacked) + 6 * divergence
    )
    assert loss.item() == pytest.approx(expected.mean().item(), rel=1e-4)


def test_rat_searches_on_noisy_weights_and_trains_the_real_ones():
    model, seen = small_cnn().train(), []
    model[0].register_forward_pre_hook(
        lambda layer, inputs: seen.append(layer.weight.detach().clone())
    )
    rat.loss(torch.nn.Sequential(model, torch.nn.Flatten(0)), X, Y)
    assert (seen[0] - seen[-1]).std().item() == pytest.approx(1e-4, rel=0.2)
    assert torch.equal(seen[-1], model[0].weight)


def test_rotation_and_shift_are_scipys():
    x = torch.rand(1, 3, 12, 20, generator=torch.Generator().manual_seed(0))
    turned = ndimage.rotate(x, 20, (2, 3), reshape=False, order=1, mode="grid-constant")
    moved = imaging.rotate_and_shift(x, torch.tensor([20.0]), torch.tensor([[3.0, 2.0]]))
    assert np.allclose(moved[..., 2:, 3:], turned[..., :-2, :-3], atol=1e-4)


def test_w10_trains_on_the_worst_of_ten():
    torch.manual_seed(0)
    draws = torch.rand(10, len(X), 3) * 2 - 1
    losses = [
        softplus(-SIGN * MODEL(imaging.rotate_and_shift(X, 30 * d[:, 0], 5 * d[:, 1:])))
        for d in draws
    ]
    worst = torch.stack(losses).amax(0).mean().item()
    torch.manual_seed(0)
    assert w10.loss(MODEL, X, Y).item() == pytest.approx(worst, rel=1e-4)

    torch.manual_seed(0)
    moved = w10.worst(MODEL, X, Y)
    torch.manual_seed(0)
    assert fast_at_w10.loss(watched := Watched(), X, Y) > worst
    assert (watched.batch - moved).abs().max().item() == pytest.approx(EPS, rel=1e-4)


def test_bounded_at_takes_its_loss_at_the_worst_corner(monkeypatch):
    monkeypatch.setattr(bounded_at, "shifted", torch.clone)
    loss = bounded_at.loss(watched := Watched(), X, Y, EPS, q=0.5)
    margin = SIGN * MODEL(watched.batch)
    # Two steps of 3/4 eps take a uniform start 15/16 of the way, on average.
    assert (MARGIN - margin).mean().item() == pytest.approx(15 / 16 * REACH, rel=0.02)
    assert loss.item() == pytest.approx((2 * (1 - margin.sigmoid().sqrt())).mean().item(), rel=1e-4)


def test_the_spatial_variant_attacks_the_worst_move_and_leaves_an_eighth_upright(monkeypatch):
    monkeypatch.setattr(bounded_at, "shifted", torch.clone)
    first = len(X) // 8
    torch.manual_seed(0)
    draws = torch.rand(4, len(X) - first, 3) * 2 - 1
    moves = [imaging.rotate_and_shift(X[first:], 16 * d[:, 0], 3 * d[:, 1:]) for d in draws]
    worst = torch.stack([SIGN[first:] * MODEL(moved) for moved in moves]).argmin(0)
    expected = torch.cat([X[:first], torch.stack(moves)[worst, range(len(worst))]])
    torch.manual_seed(0)
    bounded_at_spatial.loss(watched := Watched(), X, Y, EPS)
    assert first and (watched.batch - expected).abs().max().item() == pytest.approx(EPS, rel=1e-4)


def test_a_fifth_of_the_images_are_blurred_or_compressed():
    random.seed(0)
    x = X.repeat(25, 1, 1, 1)
    changed = fast_at_w10_aug.augment(x)
    moved = (changed - x).abs().amax((1, 2, 3)) > 1e-7
    on_grid = (changed * 255 - (changed * 255).round()).abs().amax((1, 2, 3)) < 1e-3
    assert [(moved & kind).float().mean() for kind in (on_grid, ~on_grid)] == pytest.approx(
        [0.1, 0.1], abs=0.03
    )


def test_searching_leaves_batch_statistics_alone():
    model = torch.nn.Sequential(small_cnn(), torch.nn.Flatten(0)).train()
    before = model[0][1].num_batches_tracked.item()
    fast_at_w10.loss(model, X, Y)
    assert model[0][1].num_batches_tracked == before + 1 and model.training


@pytest.mark.parametrize("defense", TRAINED)
def test_eval_prints_the_command_that_trains_what_it_then_runs(cli, defense, small_clip):
    model = "univfd" if "univfd" in defense else "birdlotfi"
    arguments = f"eval --model {model} --defense {defense} --attacks pgd -n 4 --json"
    code, _, err = cli(arguments)
    assert code == 2
    assert cli(err.split("`")[1].removeprefix("aigibench"), "-n", 16, "--epochs", 1).code == 0
    found = cli(arguments).json
    assert (found["model"], found["defense"]) == (f"{model}.starter-{defense}", defense)


def test_fare_replaces_the_encoder_and_only_the_head_is_trained(small_clip):
    name = train("univfd", defense="univfd-af4", n=8, epochs=1)
    assert cards.read(names.find("checkpoint", name)).backbone.repo == "chs20/fare4-clip"
    expected = small_clip["chs20/fare4-clip"]["head.weight"]
    assert torch.equal(load_model(name).network.backbone.head.weight, expected)
    with pytest.raises(UserError, match="needs --model univfd"):
        train("npr", defense="univfd-af2")


def test_a_model_from_a_file_can_be_trained_and_options_are_recorded(cli):
    folder = write_folder("images", 40)
    common = "--model", linear_file(), "--dataset", folder
    assert "--checkpoint" in cli("eval --defense fast-at", *common).err
    finished = cli("train --defense fast-at --option eps=4/255 --epochs 1", *common)
    usage = shlex.split(finished.out.removeprefix("Use it with"))
    found = cli("eval --attacks pgd --json --dataset images", *usage).json
    assert (found["defense"], found["n"]) == ("fast-at", 8)
    (card,) = (files.cache() / "weights").glob("*.toml")
    assert cards.read(card).defense == f"fast-at (eps={4 / 255})"


def test_collapse_is_reported(cli):
    for i in range(40):  # the images differ by one level of one pixel, far less than the budget
        image = Image.new("RGB", (16, 16), (99, 99, 99))
        image.putpixel(divmod(i, 16), (100, 99, 99))
        write(f"same/{('real', 'fake')[i % 2]}/{i}.png", encoded(image, "PNG"))
    finished = cli("train --model birdlotfi --defense pgd-at --dataset same --epochs 2")
    assert "Collapsed" in finished.err
    assert cards.read(names.find("checkpoint", "birdlotfi.same-pgd-at")).training["collapsed"]
    assert "collapsed" in evaluate("birdlotfi", "pgd-at", "same", attacks="clean").flags


def test_on_a_trained_defense_the_attacks_are_as_strong_as_they_can_be(shared):
    settings = {"dataset": "cifake", "data": shared("cifake")}
    name = train("birdlotfi", defense="fast-at", n=16_000, epochs=2, **settings)
    settings |= {"n": 64, "attacks": "worst_case"}
    usual = evaluate(name, protocol="quick", **settings)
    assert 0.3 < usual.accuracy["worst_case"] < usual.accuracy["clean"] - 0.05
    assert "collapsed" not in usual.flags
    longer = write(
        "longer.toml", "apgd.steps = 500\nfab.steps = 20\nsquare.queries = 500\npaths.steps = 100"
    )
    harder = evaluate(name, protocol=longer, **settings)
    assert verdicts(harder, "worst_case") == verdicts(usual, "best_known")
    # An image whose best margin is within rounding of 0 falls or stands by the random start.
    differing = verdicts(harder).items() - verdicts(usual).items()
    assert len(differing) <= ("not-converged" in usual.flags)


def test_weights_of_one_defense_never_pass_for_anothers():
    model = load_model(train("birdlotfi", defense="fast-at", n=16, epochs=1))
    assert evaluate(model, "jpeg", dry_run=True).run.defense == "fast-at + jpeg"
    for other in (model, model.name):
        with pytest.raises(UserError, match="train"):
            evaluate(other, "tpap")


def test_under_bfloat16_trades_examples_are_as_strong_as_in_float32():
    model, x = (
        load_model("npr.starter"),
        select(Dataset("starter").test, 32, np.asarray, False).load(range(32)),
    )
    shifts = []
    for enabled in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled):
            examples = adversary.most_divergent(model, x, EPS, 5)
        assert ((examples - x).abs().amax((1, 2, 3)) > 0.99 * EPS).all()
        shifts.append((model(examples) - model(x)).abs().median().item())
    assert shifts[1] > 0.7 * shifts[0]
