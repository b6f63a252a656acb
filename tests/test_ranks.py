"""What decides a rank, and what `verify` does to protect it."""

from pathlib import Path

import pytest
import torch

from aigibench import evaluate, protocols, query
from aigibench.data import catalog
from aigibench.data.dataset import Dataset
from aigibench.data.order import digest
from aigibench.engine.executor import start
from aigibench.engine.prepare import prepare
from aigibench.results.store import Store
from aigibench.submission import fresh_images, replay
from toys import Around, Linear, images, write_folder

ROOT = Path(__file__).parents[1]


@pytest.fixture
def ranked_starter(monkeypatch):
    """`starter` counts as official, on its first 8 images."""
    spec, load = catalog.spec("starter"), protocols.load
    pinned = spec.model_copy(update={"digest": digest(Dataset("starter").test)})
    monkeypatch.setattr(catalog, "spec", lambda name: pinned)
    monkeypatch.setattr(
        protocols, "load", lambda *a, **k: load(*a, **k).model_copy(update={"n": 8})
    )
    return {"protocol": "standard", "attacks": "worst_case"}


def ranks():
    return dict(query("SELECT model, rank FROM leaderboard").itertuples(index=False))


def test_a_challenge_moves_a_row_down(ranked_starter, fake_attack, monkeypatch):
    strong = evaluate("npr", attacks="pgd", n=8, save_images="saved", results="elsewhere")
    evaluate("smoothcnn.cifake-bounded-at", name="robust", **ranked_starter)
    for name in ("adaptive", "pgd"):
        fake_attack(name, lambda context, batch, settings: batch.x)
    monkeypatch.setattr("aigibench.diagnostics.trials.run", lambda *a: (set(), []))
    evaluate("npr", name="spared", **ranked_starter)
    assert ranks() == {"spared": 1, "robust": 2}
    challenge = Path("saved", strong.run_id, "pgd")
    evaluate("npr", name="spared", challenge=challenge, **ranked_starter)
    assert ranks() == {"robust": 1, "spared": 2}


def test_each_version_of_the_protocol_ranks_its_own_rows(ranked_starter, monkeypatch):
    monkeypatch.setattr("aigibench.files.PUBLISHED", ROOT / "tests/data/published-version-2")
    evaluate("npr", **ranked_starter)
    found = query("SELECT protocol_version, rank FROM leaderboard ORDER BY ALL")
    assert found.values.tolist() == [[2, 1], [3, 1]]


class Memoriser(Around):
    """Right on the images that it knows, and a constant guess elsewhere."""

    def __init__(self, x, labels):
        super().__init__(None, None)
        self.x, self.signs = x.flatten(1), 2.0 * labels - 1

    def forward(self, x):
        distance, nearest = torch.cdist(x.flatten(1), self.x).min(1)
        return torch.where(distance < 1, 3 * self.signs[nearest], -3.0)


@pytest.mark.parametrize("memorises", [True, False])
def test_a_row_must_do_as_well_beyond_the_ranked_images(memorises):
    settings = {"dataset": write_folder("images", 400), "n": 100}
    test = prepare(Linear(), **settings).images.test
    model = Memoriser(test.load(range(100)), test.labels(range(100))) if memorises else Linear()
    run = evaluate(model, attacks="clean", **settings).run
    run = Store(Path("aigibench-results"), run.run_id).existing()._replace(official_n=100)
    with start(evaluation := prepare(model, **settings)) as executor:
        found = list(fresh_images.faults(run, evaluation, executor, 32))
    assert [fault[:35] for fault in found] == ["Memorised images: clean is 100.0% o"] * memorises


def test_a_random_defenses_shares_cannot_be_raised_a_little_each():
    coin = Around(Linear(), lambda m, x: 0 * m(x) + torch.randn(len(x)))
    with start(prepare(coin, dataset=images(200))) as executor:
        honest = {row.position: row.correct for row in replay.afresh(executor, range(200), "clean")}
        raised = {position: min(1, share + 0.1) for position, share in honest.items()}
        faults = [list(replay._survivors(executor, "clean", each)) for each in (honest, raised)]
    assert faults[0] == [] and "do worse when run afresh" in faults[1][0]
