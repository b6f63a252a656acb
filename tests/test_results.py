import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from aigibench import UserError, evaluate, protocols, query
from aigibench.data import catalog
from aigibench.data.dataset import Dataset
from aigibench.data.order import digest
from aigibench.report import markdown
from aigibench.results import store, totals
from aigibench.results.schema import FORMAT, Row, Run
from toys import Around, Linear, images

RELEASED = Path(__file__).parent / "data"


@given(st.integers(1, 2000), st.floats(0, 1))
def test_intervals_are_wilsons(n, share):
    k = round(share * n)
    expected = binomtest(k, n).proportion_ci(method="wilson")
    assert totals.interval(k / n, n) == pytest.approx(tuple(expected), abs=1e-6)


def row(attack, correct, pick=None, in_ball=True):
    fields = dict.fromkeys(Row._fields, 0) | {"attack": attack, "correct": correct}
    return Row(**fields | {"pick": correct if pick is None else pick, "in_ball": in_ball})


def derive(*rows, settings='{"adaptive": {}}'):
    survived = [row(name, 1) for name in ("clean", "pgd", "adapt1", "aa", "adaptive")]
    run = Run(**dict.fromkeys(Run._fields, ()) | {"protocol_settings": settings})
    return {r.attack: r.correct for r in totals.derived([*survived, *rows], run)}


def test_other_candidates_inside_the_ball_lower_best_known_only():
    assert derive(row("cw", 0)) == {"worst_case": 1, "best_known": 0}
    assert derive(row("cw", 0, in_ball=False)) == {"worst_case": 1, "best_known": 1}


@pytest.mark.parametrize("attack", ["clean", "pgd", "adaptive"])
def test_each_ranking_attack_alone_breaks_an_image(attack):
    assert derive(row(attack, 0))["worst_case"] == 0


@pytest.mark.parametrize("attack", ["adapt1", "aa"])
def test_a_run_of_version_2_keeps_its_own_ranking_attacks(attack):
    assert derive(row(attack, 0)) == {"worst_case": 1, "best_known": 0}
    assert derive(row(attack, 0), settings="{}") == {"worst_case": 0, "best_known": 0}


def test_one_set_of_draws_picks_and_another_scores():
    assert derive(row("pgd", 0.6, pick=0.2), row("adaptive", 0.1, pick=0.3))["worst_case"] == 0.6


def test_printed_numbers_follow_from_the_stored_rows():
    result = evaluate(Linear(), dataset=images(), protocol="quick")
    means = query("SELECT attack, avg(correct) AS mean FROM images GROUP BY 1").set_index("attack")
    board = query("FROM leaderboard").iloc[0]
    for attack, accuracy in result.accuracy.items():
        assert (
            means["mean"][attack]
            == board[attack]
            == result.to_dataframe()["accuracy"][attack]
            == accuracy
        )
    frame = result.to_dataframe(per_image=True).query("attack == 'worst_case' and label == 1")
    assert frame["correct"].mean() == result.totals["worst_case"].fake == board["fake"]


def test_a_shorter_run_loses_nothing_and_columns_of_other_sizes_are_not_mixed():
    evaluate(Linear(), dataset=images(), protocol="quick", attacks="worst_case")
    evaluate(Linear(), dataset=images(), protocol="quick", attacks="square", n=10)
    (board,) = query("FROM leaderboard").itertuples()
    assert board.n == 40
    assert query("SELECT n FROM accuracy WHERE attack = 'square'")["n"].tolist() == [10]
    assert query("SELECT square IS NULL AS absent FROM leaderboard")["absent"][0]


def test_rows_stored_twice_count_once():
    first = evaluate(Linear(), dataset=images(), attacks="clean")
    (path,) = Path().rglob("clean-*.parquet")
    shutil.copy(path, path.with_name("clean-twin.parquet"))
    assert evaluate(Linear(), dataset=images(), attacks="clean").totals == first.totals
    assert len(query("FROM images WHERE attack = 'clean'")) == 40


def test_only_official_runs_are_ranked(monkeypatch):
    load, spec = protocols.load, catalog.spec("starter")
    pinned = spec.model_copy(update={"digest": digest(Dataset("starter").test)})
    monkeypatch.setattr(catalog, "spec", lambda name: pinned)
    monkeypatch.setattr(
        protocols, "load", lambda *a, **k: load(*a, **k).model_copy(update={"n": 8})
    )
    settings = {"protocol": "standard", "attacks": "worst_case"}
    official = evaluate("npr", **settings)
    for change in (
        {"eps": "9/255"},
        {"seed": 1},
        {"protocol": "quick"},
        {"defense": "trim", "n": 4},
    ):
        evaluate("npr", **settings | change)
    evaluate("npr", "trim-entropy", **settings | {"attacks": "clean"})
    assert query("SELECT run_id FROM leaderboard WHERE rank = 1")["run_id"].tolist() == [
        official.run_id
    ]
    ranked, others = (
        markdown.render("aigibench-results").split("standard protocol")[1].split("Not ranked")[:2]
    )
    assert all(text in ranked for text in ("| 1 |", "npr.starter", "**0.0**", "0.0-32.4"))
    assert all(text in others for text in ("n=8, 9/255", "n=8, 8/255, seed 1", "n=4, 8/255"))


def test_names_and_paths_stay_text():
    model = type("a|b <script> *c* [d](e)\n'", (Linear,), {})()
    results = Path("it's [a] *folder=1")
    evaluate(model, dataset=images(), attacks="clean", results=results)
    assert query("SELECT model FROM runs", results)["model"][0] == type(model).__name__
    header, _, line = [x for x in markdown.render(results).splitlines() if x.startswith("|")][:3]
    assert line.count("|") == header.count("|")
    assert not set("<>*[]") & set(line)


def test_a_constant_guess_is_marked():
    result = evaluate(Around(Linear(), lambda m, x: 0 * m(x)), dataset=images(8), protocol="quick")
    assert result.accuracy["worst_case"] == 0.5
    assert {"collapsed", "unbounded-attack-fails"} <= set(result.flags)


def test_results_of_format_1_open_whole():
    folder = RELEASED / "results-format-1"
    (board,) = query("FROM leaderboard", folder).itertuples()
    assert (board.n, board.clean, board.worst_case) == (8, 0.875, 0)
    assert len(query("FROM images", folder)) == 8 * 11
    assert len(store.Store(folder, board.run_id).rows()) == 8 * 9


def test_a_future_format_is_refused():
    evaluate(Linear(), dataset=images(), attacks="clean")
    (path,) = store.run_files(Path("aigibench-results"))
    table = pq.read_table(path)
    pq.write_table(
        table.drop_columns("format").append_column("format", pa.array([FORMAT + 1])), path
    )
    with pytest.raises(UserError, match="Upgrade aigibench"):
        query("FROM runs")
