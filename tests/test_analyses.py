"""Each track and analysis, against values that are worked out here."""

import io
import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from aigibench import UserError, analyze, evaluate, names, query
from aigibench.data.decode import Preprocess
from aigibench.entries.detector import Detector
from toys import EPS, Around, Linear, images, provably_robust, write, write_folder

SHORT = "square.queries = 30\nadapt2 = { rounds = 1, steps = 5 }\nfab.steps = 2\napgd.steps = 5"
EXTRA = {"generators": "--on starter", "information": "--epochs 1 --defense fast-at"}


@pytest.mark.parametrize("kind", names.available("analysis"))
def test_one_command_stores_a_table_and_a_figure(cli, kind):
    settings = EXTRA.get(kind, "") + f" --protocol {write('short.toml', SHORT)}" * (
        kind != "information"
    )
    code, out, err = cli(f"analyze {kind} --model npr -n 8 {settings}")
    assert code == 0, err
    (table,) = Path("aigibench-results/analyses", kind).glob("*.parquet")
    assert str(table) in out
    assert Image.open(table.with_suffix(".png")).width > 800
    assert table.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert set(query(f"FROM analysis_{kind}")["analysis_id"]) == {table.stem}


def test_accuracy_against_epsilon_is_the_closed_form():
    x, y = images(20)
    table = analyze("epsilon", Linear(), dataset=(x, y), protocol=write("short.toml", SHORT)).table
    expected = [provably_robust(x, y, i / 255).double().mean().item() for i in (0, 1, 2, 4, 8)]
    assert table.query("attack == 'worst_case'")["accuracy"].tolist() == pytest.approx(expected)


def test_a_success_at_a_small_budget_counts_at_larger_ones():
    """TRIM repairs strong replayed attacks better than weak ones."""
    table = analyze("epsilon", "npr", "trim", attacks="pgd", n=20).table
    assert table["accuracy"].is_monotonic_decreasing
    alone = evaluate("npr", "trim", attacks="pgd", n=20).accuracy["pgd"]
    assert table["accuracy"].iloc[-1] < alone


def test_degraded_columns_score_real_jpeg_files_of_the_attacked_images():
    model, (x, y) = Linear(), images(8)
    result = evaluate(model, dataset=(x, y), attacks="pgd,pgd+jpeg-60", save_images="saved")
    rows = [row for row in result.rows if row.attack == "pgd+jpeg-60"]
    assert len(rows) == 8
    for row in rows:
        (attacked,) = Path("saved").glob(f"*/pgd/*/{row.position:04}.png")
        Image.open(attacked).save(file := io.BytesIO(), "JPEG", quality=60)
        shared = torch.tensor(np.asarray(Image.open(file))).permute(2, 0, 1)[None] / 255
        assert row.score == pytest.approx(model(shared).item(), abs=1e-4)


def test_degradation_covers_the_papers_levels_with_and_without_the_defense():
    table = analyze("degradation", Linear(), "jpeg", images(8)).table
    levels = table.groupby(["defense", "attack", "degradation"])["level"].agg(["min", "max"])
    assert len(levels) == 8 and set(map(tuple, levels.values)) == {(50, 100), (1, 10)}


def test_thresholds_stay_fixed_on_other_generators():
    rng = np.random.default_rng(0)
    for i in range(16):
        path = write(f"others/{'ab'[i // 8]}/{('real', 'fake')[i % 2]}/{i}.png", b"")
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), dtype=np.uint8)).save(path)
    table = analyze("generators", "npr", "trim", on=["others"], attacks="clean", n=16).table
    assert list(zip(table["dataset"], table["generator"], strict=True)) == [
        ("starter", ""),
        ("others", "a"),
        ("others", "b"),
    ]
    runs = query("SELECT defense, calibration FROM runs ORDER BY dataset")
    assert runs["defense"].tolist() == ["trim calibrated on starter", "trim"]
    assert runs["calibration"].nunique() == 1


def test_transfer_between_opposite_detectors():
    """What lowers one detector's margin raises the other's."""
    x, y = images(20)
    opposite = Around(Linear(), lambda m, x: -m(x))
    table = analyze("transfer", [Linear(), opposite], dataset=(x, y)).table.dropna()
    cells = table.pivot(index="source", columns="model", values="accuracy")
    robust = provably_robust(x, y).double().mean().item()
    assert cells["Linear"]["Linear"] == pytest.approx(robust)
    assert cells["Around"]["Linear"] == pytest.approx(1 - robust)
    assert cells["Linear"]["Around"] == 1


def test_transfer_needs_the_same_pixels():
    folder = write_folder("images")
    small = Detector(Linear(4), "small", Preprocess(crop=4))
    with pytest.raises(UserError, match="not given the same pixels"):
        analyze("transfer", [Linear(), small], dataset=folder)


def test_feature_shift_is_that_of_the_last_layers_input():
    """Here those features are the pixels, which PGD takes to a corner of the ball."""
    x, y = images(20)
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 1))
    model[1].weight.data = Linear().weight.data.view(1, -1)
    model[1].bias.data = -model[1].weight.data.sum().view(1) / 2
    table = analyze("shift", model, dataset=(0.25 + x / 2, y)).table
    assert np.allclose(table["shift"], table["eps"] * 192**0.5, rtol=1e-3)
    largest = table[table["eps"] == EPS].set_index("position")["fooled"]
    robust = provably_robust(0.25 + x / 2, y)
    assert largest.tolist() == [not robust[i] for i in largest.index]
    assert 0 < len(largest) < 20


def test_the_entropy_table_reproduces_trims_answers():
    t = analyze("entropy", "npr", attacks="pgd,adapt1", n=30).table
    limit = np.where(t["logit"] > 0, t["kl_fake"], t["kl_real"])
    inverted = ~t["entropy"].between(t["entropy_min"], t["entropy_max"]) | (t["kl"] > limit)
    assert 0 < inverted.sum() < len(t)
    rows = evaluate("npr", "trim", attacks="pgd,adapt1", n=30).rows
    stored = {(row.attack, row.position): row.correct for row in rows}
    expected = [stored[key] for key in zip(t["attack"], t["position"], strict=True)]
    assert (t["fooled"] == inverted).tolist() == expected


def test_information_starts_at_nothing_and_grows_on_a_task_that_can_be_learnt():
    rng = np.random.default_rng(0)
    for i in range(80):
        path = write(f"easy/{('real', 'fake')[i % 2]}/{i}.png", b"")
        Image.fromarray(rng.integers(0, 64, (16, 16, 3), np.uint8) + 192 * (i % 2)).save(path)
    table = analyze("information", "birdlotfi", "fast-at", "easy", epochs=6, batch_size=8).table
    first, last = table.iloc[0], table.iloc[-1]
    assert (
        abs(first["clean"]) < 0.05 and 0.6 < last["attacked"] <= last["clean"] <= math.log(2) + 1e-6
    )
    assert np.allclose(table["clean"] + table["shift"], table["attacked"])
    assert not names.available("checkpoint").get("birdlotfi.easy-fast-at")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("analyze tnse --model npr", "Did you mean 'tsne'"),
        ("analyze generators --model npr", "--on NAME"),
        ("analyze generators --model npr --on cifak", "Did you mean 'cifake'"),
        ("analyze epsilon --model npr --on starter", "takes no --on"),
        ("analyze epsilon --model npr --eps 4/255", "sets --eps itself"),
        ("analyze entropy --model npr --defense jpeg", "--defense trim"),
        ("analyze tsne --model npr --attacks worst_case", "no images of its own"),
        ("analyze information --model npr --protocol quick", "protocol"),
        ("eval --model npr --attacks pgd+jpeg-101", "from 1 to 100"),
    ],
)
def test_mistakes_are_named(cli, arguments, message):
    code, _, err = cli(arguments)
    assert code == 2 and message in err
    assert not list(Path().iterdir())


def test_a_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.manifold", None)
    monkeypatch.delitem(sys.modules, "aigibench.analysis.kinds.tsne", raising=False)
    assert "pip install '.[tsne]'" in cli("analyze tsne --model npr").err
