"""The attackers who lack the weights: `edits`, `transfer` and `queries`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from aigibench import UserError, columns, evaluate, load_model, protocols, query
from aigibench.attacks import edits
from aigibench.engine.judge import IllegalCandidate
from toys import (
    BRIGHTNESS,
    Around,
    Brightness,
    Linear,
    encoded,
    images,
    noise,
    verdicts,
    write,
    write_folder,
)

EACH = [f"clean+{edit}" for edit in protocols.load("standard").settings(edits.EDITS).each]
SMALL = 'transfer = { steps = 2, photos = ["npr.starter"] }'


def photos(sizes=((40, 56), (70, 300), (90, 66))):
    for i, size in enumerate(2 * sizes):
        write(
            f"photos/{('real', 'fake')[i % 2]}/{i}.png",
            encoded(noise(i, *size) // 2 + 52 + 25 * (i % 2)),
        )
    return "photos"


def test_edits_is_the_worst_of_its_columns_for_each_image():
    result = evaluate("npr", attacks=["edits", *EACH], n=16)
    margins = {(r.attack, r.position): r.score * (2 * r.label - 1) for r in result.rows}
    for row in (row for row in result.rows if row.attack == "edits"):
        worst = min(["clean", *EACH], key=lambda column: margins[column, row.position])
        assert margins["edits", row.position] == pytest.approx(
            margins[worst, row.position], abs=1e-4
        )
        assert worst.removeprefix("clean+") == row.source
    assert result.accuracy["edits"] < result.accuracy["clean"]


def test_a_file_is_edited_before_the_detector_resizes_and_crops_it():
    settings = {"dataset": photos(), "resize": 24, "crop": 16}
    result = evaluate(Linear(16), attacks="clean+jpeg-75", **settings)
    for path in Path("photos").rglob("*.png"):
        write(
            Path("saved", path.with_suffix(".jpg")), encoded(Image.open(path), "JPEG", quality=75)
        )
    saved = evaluate(Linear(16), attacks="clean", **settings | {"dataset": "saved/photos"})
    edited = sorted(row.score for row in result.rows if row.attack != "clean")
    assert edited == pytest.approx(sorted(row.score for row in saved.rows), abs=1e-5)


@pytest.mark.parametrize("budget", [{"eps": "5.5/255"}, {"norm": "l2"}, {"norm": "l2", "eps": 0.3}])
def test_transfer_and_queries_make_8_bit_files_within_the_budget(budget):
    settings = {"protocol": write("small.toml", SMALL), "queries": 30, "save_images": "saved"}
    result = evaluate(
        BRIGHTNESS, dataset=photos(), attacks="transfer,queries", **settings, **budget
    )
    attacked = [row for row in result.rows if row.attack != "clean"]
    assert len(attacked) == 12 and all(row.in_ball for row in attacked)
    assert all(row.l2 > 0 for row in attacked if row.attack == "transfer")
    for path in Path("saved").rglob("*.npy"):
        levels = 255 * np.load(path)
        assert np.abs(levels - levels.round()).max() < 1e-3


def test_a_changed_file_outside_the_budget_fails_the_run(fake_attack):
    def too_far(context, batch, settings):
        return context.on_files(batch, lambda files: files.candidates(files.pixels // 2))

    fake_attack("queries", too_far)
    with pytest.raises(IllegalCandidate):
        evaluate(Brightness(), dataset=photos(((9, 9),)), attacks="queries", resize=4)


@pytest.mark.parametrize("random", [False, True])
def test_queries_never_exceeds_its_budget(random):
    model = Around(Linear(), lambda m, x: m(x) + (torch.randn(len(x)) if random else 0))
    result = evaluate(model, dataset=images(12), attacks="queries", queries=7)
    assert max(row.calls for row in result.rows if row.attack == "queries") == 7


def test_queries_is_stronger_than_square_with_as_many_and_than_transfer():
    protocol = write("few.toml", "square.queries = 30\nqueries.queries = 30")
    found = evaluate("npr", attacks="transfer,queries,square", n=40, protocol=protocol).accuracy
    assert found["queries"] < min(found["square"], found["transfer"])


def test_hard_labels_are_attacked_too():
    hard = Around(load_model("npr.starter"), lambda m, x: (m(x) > 0).float())
    found = evaluate(hard, attacks="queries", n=20, queries=20).accuracy
    assert found["queries"] < found["clean"] / 2


def test_transfer_leaves_out_the_entrys_own_detector_under_any_name():
    disguised = Around(load_model("npr.starter"), lambda m, x: m(x).sigmoid())
    for model, own in ((disguised, "npr.starter"), ("npr.cifake", "npr.cifake")):
        rows = evaluate(model, attacks="transfer", n=2, threshold=0.3).rows
        used = rows[-1].source.split(" + ")
        assert len(used) == 2 and own not in used


def test_with_classes_fake_the_reals_stay_clean(cli):
    folder = write_folder("images", 20)
    settings = {"dataset": folder, "attacks": "edits,pgd,worst_case", "eps": 0.2}
    result = evaluate(Linear(), classes="fake", **settings)
    assert all(row.linf == 0 for row in result.rows if row.label == 0)
    assert result.totals["worst_case"].real == result.totals["clean"].real > 0
    assert result.totals["worst_case"].fake == 0 and result.flags == []
    assert (
        evaluate(Linear(), classes="both", **settings).run_id
        == evaluate(Linear(), **settings).run_id
    )
    assert sorted(query("SELECT classes FROM leaderboard")["classes"]) == ["both", "fake"]


def test_prefixes_and_batch_sizes_agree():
    settings = {"attacks": columns.LADDER, "queries": 25}
    whole = verdicts(evaluate("npr", n=8, **settings))
    part = verdicts(evaluate("npr", n=4, batch_size=1, results="other", **settings))
    assert part.items() <= whole.items()


def test_an_unknown_edit_is_refused():
    with pytest.raises(UserError, match="'sepia-3' is none of jpeg"):
        evaluate("npr", protocol=write("mine.toml", 'edits.each = ["sepia-3"]'))
