"""Checks on the simulated GPU. test_second_device.py runs them in a process of their own."""

import pytest
import torch

import second_device
from aigibench import evaluate, load_model, train
from aigibench.attacks import pgd, square
from aigibench.attacks.adaptive import descent, labels, line_search
from aigibench.threat_model import ThreatModel
from fakes import votes_of_copies
from second_device import SIM, SYNCS
from toys import EPS, Around, Linear, aim, images, provably_robust, verdicts

second_device.install()
THREAT, STEPS = ThreatModel(EPS), 100


def noisy(detector):
    return Around(detector, lambda model, x: model(x + 0.02 * torch.randn_like(x)))


def test_the_device_refuses_what_cuda_refuses():
    there, here = torch.ones(2, device=SIM), torch.ones(2)
    for fault in (lambda: there + here, lambda: here[there.long()], there.numpy):
        with pytest.raises((RuntimeError, TypeError)):
            fault()
    SYNCS.clear()
    assert there.sum().item() == 2
    assert SYNCS.total() == 1


def test_every_attack_is_exact_on_a_linear_detector():
    x, y = images(12)
    found = evaluate(Linear(), dataset=(x, y), protocol="quick")
    assert verdicts(found, "worst_case") == verdicts(found, "aa") == provably_robust(x, y).tolist()


def test_the_optional_columns_and_saved_images():
    x, y = images(4)
    settings = {"protocol": "quick", "attacks": "w10,apgd-w10,pgd+jpeg-75", "save_images": "saved"}
    there, here = (
        evaluate(Linear(), dataset=(x, y), device=d, results=d, **settings) for d in ("auto", "cpu")
    )
    assert verdicts(there, "w10") == verdicts(here, "w10")


def test_trim_gets_the_cpus_figures():
    there, here = (
        evaluate("npr", "trim", attacks="pgd,worst_case", n=4, device=d, results=d)
        for d in ("auto", "cpu")
    )
    assert (there.run_id, there.accuracy) == (here.run_id, here.accuracy)


def test_hidden_gradients_are_recovered():
    x, y = images(12)
    found = evaluate(
        votes_of_copies(Linear()), dataset=(x, y), attacks="worst_case", protocol="quick"
    )
    assert verdicts(found, "worst_case") == provably_robust(x, y).tolist()


def test_a_random_defenses_search_fills_the_batch():
    sizes, (x, y) = [], images(8)
    counted = Around(Linear(), lambda model, x: sizes.append(len(x)) or model(x)).to(SIM)
    model, batch = aim(noisy(counted), x.to(SIM), y.to(SIM), draws=20)
    model.batcher.fixed = None
    sizes.clear()
    model.gradient(batch.x, batch)
    assert sizes[-1] == 8 * 5


def test_training_gives_weights_that_load_on_the_cpu():
    assert load_model(train("birdlotfi", epochs=1))(torch.rand(2, 3, 32, 32)).isfinite().all()


SEARCHES = {
    "descent": lambda m, b: descent.descend(m, m, b, THREAT, STEPS, start=b.x, check_every=10),
    "path": lambda m, b: line_search.path(m, m, b, THREAT, STEPS - 16, 0.25, 16),
    "pgd": lambda m, b: pgd.pgd(m, b, THREAT, pgd.Pgd(steps=STEPS, step=0.25)),
    "square": lambda m, b: square.square(m, b, THREAT, STEPS, 0, ahead=True),
    "labels": lambda m, b: labels.rays(m, b, THREAT, STEPS, 1 - b.x),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_makes_the_host_wait_less_than_once_a_step(name):
    x, y = images(16)
    model, batch = aim(Linear().to(SIM), x.to(SIM), y.to(SIM))
    SYNCS.clear()
    SEARCHES[name](model, batch)
    assert batch.queries.max() >= STEPS
    assert SYNCS.total() < STEPS / 2, SYNCS


def test_so_does_a_descent_on_a_random_defense():
    x, y = images(16)
    model, batch = aim(noisy(Linear()).to(SIM), x.to(SIM), y.to(SIM), draws=20)
    surrogate = type(model)(**{**vars(model), "mean_margin": True})
    SYNCS.clear()
    descent.descend(model, surrogate, batch, THREAT, STEPS, start=batch.x, check_every=10)
    assert SYNCS.total() < STEPS, SYNCS
