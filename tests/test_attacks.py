"""Each attack against the library, or against a value worked out here."""

import logging

import pytest
import torch
from pyautoattack import AutoAttack
from pyautoattack.autopgd_base import APGDAttack
from pyautoattack.fab_projections import projection_linf
from pyautoattack.fab_pt import FABAttack_PT
from pyautoattack.square import SquareAttack

from aigibench import evaluate, randomness
from aigibench.attacks.apgd import apgd
from aigibench.attacks.carlini_wagner import carlini_wagner
from aigibench.attacks.fab import fab, onto_plane
from aigibench.attacks.pgd import Pgd, pgd
from aigibench.attacks.square import square
from aigibench.threat_model import ThreatModel
from toys import EPS, Around, Linear, aim, images, self_labelled, small_cnn, verdicts

THREAT = ThreatModel(EPS)


def as_classifier(model):
    def logits(model, x):
        logit = model(x).flatten()
        low = torch.full_like(logit, -1e4)
        return torch.stack([torch.zeros_like(logit), logit, low, low], 1)

    return Around(model, logits)


def test_pgd_follows_the_cross_entropy():
    model = small_cnn()
    x, y = self_labelled(model)
    margins, batch = aim(model, x, y)
    expected = (x + EPS * batch.uniform("pgd")).clamp(0, 1)
    for _ in range(10):
        expected.requires_grad_()
        loss = torch.nn.functional.cross_entropy(as_classifier(model)(expected), y)
        moved = expected.detach() + 2 / 255 * torch.autograd.grad(loss, expected)[0].sign()
        expected = (x + (moved - x).clamp(-EPS, EPS)).clamp(0, 1)
    assert torch.allclose(
        pgd(margins, batch, THREAT, Pgd(steps=10, step=0.25)), expected, atol=1e-6
    )


def test_apgd_takes_the_librarys_steps():
    model, eps = small_cnn(), 3 / 255
    x, y = self_labelled(model)
    margins, batch = aim(model, x, y)
    noise = batch.uniform("apgd False")
    start = x + eps * noise / noise.abs().amax((1, 2, 3), keepdim=True)
    library = APGDAttack(as_classifier(model), n_iter=10, eps=eps)
    library.init_hyperparam(x)
    _, survived, _, expected = library.attack_single_run(x, y, x_init=start)
    assert 0 < survived.sum() < len(x)
    expected[survived] = x[survived]
    assert torch.allclose(apgd(margins, batch, ThreatModel(eps), 10), expected, atol=1e-6)


@pytest.mark.parametrize("targeted", [False, True])
def test_apgd_is_not_stopped_by_saturated_cross_entropy(targeted):
    x, y = images()
    small, large = (
        apgd(*aim(Linear(gain=gain), x, y), THREAT, 10, targeted=targeted) for gain in (1, 1e4)
    )
    assert not torch.equal(small, x)
    assert torch.allclose(small, large, atol=1e-6)


def test_fab_finds_the_librarys_points():
    model = small_cnn()
    x, y = self_labelled(model)
    library = FABAttack_PT(
        as_classifier(model), n_iter=5, eps=EPS, targeted=True, n_target_classes=1
    )
    expected = library.perturb(x, y)
    assert not torch.equal(expected, x)
    assert torch.allclose(fab(*aim(model, x, y), THREAT, 5), expected, atol=1e-4)


@pytest.mark.parametrize("reach", [0.001, 0.1, 0.45, 2])
def test_fabs_projection_is_the_librarys(reach):
    """From a step that meets no wall to a plane that lies outside the box."""
    generator = torch.Generator().manual_seed(0)
    points = images()[0].flatten(1)
    normal = torch.randn(points.shape, generator=generator)
    normal[:, ::7] = 0
    normal[0] = 0
    side = torch.arange(len(points)) % 2 * 2 - 1
    offset = (normal * points).sum(1) + side * reach * normal.abs().sum(1)
    expected = projection_linf(points, normal, offset).nan_to_num()
    assert torch.allclose(onto_plane(points, normal, offset), expected, atol=1e-4)


@pytest.mark.parametrize("width", [8, 5])
def test_square_finds_the_librarys_points(width):
    model, (x, y) = Linear(), images()
    model = Around(model, lambda m, x: m(torch.nn.functional.pad(x, (0, 8 - width), value=0.5)))
    margins, batch = aim(model, x[..., :width], y)
    generator = randomness.generator(0, "squares")

    class SameDraws(SquareAttack):
        def random_choice(self, shape):
            if len(shape) == 4:
                return batch.uniform("stripes", tuple(shape[1:])).sign()
            return (2 * torch.rand(shape, generator=generator) - 1).sign()

        def random_int(self, low, high):
            return (low + (high - low) * torch.rand(1, generator=generator)).long()

        def margin_and_loss(self, points, rows):
            margin = margins.margin(points, batch[rows]).float()
            return margin, margin.clone()

    library = SameDraws(None, n_queries=250, eps=EPS, resc_schedule=False)
    library.init_hyperparam(batch.x)
    expected = library.attack_single_run(batch.x, torch.arange(len(x)))[1]
    assert (
        0 < (margins.margin(expected, batch) > 0).sum() < (margins.margin(batch.x, batch) > 0).sum()
    )
    assert torch.equal(square(margins, batch, THREAT, queries=250, seed=0), expected)


def test_square_draws_do_not_depend_on_the_batch():
    margins, batch = aim(Linear(), *images())
    together = square(margins, batch, THREAT, queries=60, seed=0)
    alone = square(margins, batch[9:10], THREAT, queries=60, seed=0)
    assert torch.equal(together[9], alone[0])
    assert not torch.equal(alone, square(margins, batch[9:10], THREAT, queries=60, seed=1))


@pytest.mark.parametrize(("kappa", "gain"), [(0, 1), (10, 1), (0, 1e4), (10, 1e4)])
def test_carlini_wagner_is_near_the_shortest_distance(kappa, gain):
    x, y = images()
    x = 0.25 + x / 2  # away from 0 and 1, where the closed form stops holding
    model = Linear(gain=gain)
    margins, batch = aim(model, x, y)
    found = carlini_wagner(margins, batch, kappa=kappa, rounds=4, steps=50, lr=0.01)
    shortest = (margins.margin(x, batch) + kappa).clamp_min(0) / model.weight.norm().item()
    assert (margins.margin(found, batch) <= -kappa).all()
    assert (found - x).flatten(1).norm(dim=1).sum() <= 1.25 * shortest.sum()


def test_no_image_that_the_library_breaks_is_counted_robust():
    model, eps = small_cnn(), 3 / 255
    x, y = self_labelled(model)
    library = AutoAttack(as_classifier(model), eps=eps, seed=0)
    library.apgd_targeted.n_target_classes = library.fab.n_target_classes = 1
    library.square.n_queries = 200
    library.logger.setLevel(logging.ERROR)
    survivors = library.run_standard_evaluation(x, y)[1] == y
    assert 0 < survivors.sum() < len(x)
    result = evaluate(model, dataset=(x, y), eps=eps, protocol="quick", attacks="aa,worst_case")
    assert verdicts(result, "aa") == verdicts(result, "worst_case") == survivors.tolist()


def test_carlini_wagner_reaches_further_than_one_round_can():
    """The boundary is 0.3 away in every value, and 50 steps of 0.01 move a value by about 0.13."""
    x, y = torch.full((2, 3, 8, 8), 0.5), torch.ones(2)
    margins, batch = aim(Around(Linear(), lambda m, x: 10 * (x.mean((1, 2, 3)) - 0.2)), x, y)
    assert (
        margins.margin(carlini_wagner(margins, batch, kappa=0, rounds=4, steps=50, lr=0.01), batch)
        < 0
    ).all()
