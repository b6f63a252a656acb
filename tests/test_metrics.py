"""AUC, AP and true positive rates; thresholds; and the table for a paper."""

import csv
import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from aigibench import UserError, detect, evaluate, query, table
from aigibench.results import metrics
from toys import Around, Linear, images, linear_file, verdicts, write_folder


def reference(labels, scores):
    false, true, _ = roc_curve(labels, scores, drop_intermediate=False)
    rates = (true[false <= most].max() for most in (0.01, 0.05))
    return roc_auc_score(labels, scores), average_precision_score(labels, scores), *rates


@given(st.integers(0, 2**31), st.integers(2, 400), st.sampled_from([0, 1, 3, 1000]))
def test_the_metrics_are_scikit_learns_with_ties(seed, n, fineness):
    generator = torch.Generator().manual_seed(seed)
    labels = [0, 1, *torch.randint(2, (n,), generator=generator).tolist()]
    scores = (fineness * (torch.randn(n + 2, generator=generator) + torch.tensor(labels))).round()
    assert metrics.of(labels, scores.tolist()) == pytest.approx(reference(labels, scores))


def test_only_columns_that_go_past_the_boundary_have_metrics_everywhere_alike(cli):
    command = (
        f"eval --model {linear_file()} --dataset {write_folder('images', 30)} --protocol quick"
    )
    command += " --attacks edits,pgd,fab,pgd+jpeg-90,worst_case"
    found = cli(f"{command} --json").json["metrics"]
    assert list(found) == ["clean", "edits", "pgd", "pgd+jpeg-90"] and "AUC" in cli(command).out
    for view in query("FROM accuracy").itertuples():
        rows = query(f"SELECT label, score FROM images WHERE attack = '{view.attack}'")
        seen = view.auc, view.ap, view.tpr_at_1_fpr, view.tpr_at_5_fpr
        if view.attack in found:
            assert seen == tuple(found[view.attack].values())
            assert seen == pytest.approx(reference(rows["label"], rows["score"]))
        else:
            assert view.auc != view.auc


def test_one_class_and_a_random_defense_get_no_metrics():
    x, y = images(8)
    noisy = Around(Linear(), lambda m, x: m(x) + torch.randn(len(x)))
    assert evaluate(noisy, dataset=(x, y), attacks="clean").metrics == {}
    assert evaluate(Linear(), dataset=(x, 0 * y), attacks="clean").metrics == {}
    assert query("SELECT auc FROM accuracy")["auc"].isna().all()


@pytest.mark.parametrize(
    ("output", "threshold"),
    [(lambda z: z, 2.0), (torch.sigmoid, 0.8807971), (lambda z: 50 + z, 52)],
)
def test_a_threshold_is_on_the_models_own_scale_and_the_attacks_know_it(output, threshold):
    settings = {"dataset": images(), "attacks": "worst_case", "protocol": "quick"}
    found = evaluate(Around(Linear(), lambda m, x: output(m(x))), threshold=threshold, **settings)
    expected = evaluate(Around(Linear(), lambda m, x: m(x) - 2), **settings)
    assert verdicts(found) == verdicts(expected) != verdicts(evaluate(Linear(), **settings))


def test_each_threshold_is_a_run_of_its_own_and_detect_takes_one(cli):
    command = f"eval --model {linear_file()} --dataset {write_folder('images')} --attacks clean"
    assert (
        len(
            {
                cli(f"{command} --json {t}").json["run_id"]
                for t in ("", "--threshold 1", "--threshold 2")
            }
        )
        == 3
    )
    plain, cut = (detect("images", Linear(), threshold=t)[0]["logit"] for t in (None, 2))
    assert cut == pytest.approx(plain - 2)
    assert "not both" in cli(f"{command} --threshold 1 --fpr 0.1").err
    assert "such as 0.01" in cli(f"{command} --fpr 5").err


def test_fpr_is_set_on_validation_reals_alone():
    x, y = images(240)
    settings = {"dataset": (x[:40], y[:40]), "validation": (x[40:], y[40:]), "attacks": "clean"}
    result = evaluate(Linear(), fpr=0.05, **settings)
    fifth = Linear()(x[40:][y[40:] == 0]).sort(descending=True).values[4]
    assert [row.score for row in result.rows] == pytest.approx(
        (Linear()(x[:40]) - fifth).tolist(), abs=1e-5
    )
    with pytest.raises(UserError, match="at least 999 real validation images, and there are 100"):
        evaluate(Linear(), fpr=0.001, **settings)


def test_the_table_for_a_paper(cli):
    settings = {"dataset": write_folder("images", 40), "name": "=A&B_1 *x*"}
    clean = evaluate(Linear(), attacks="clean", **settings).accuracy["clean"]
    few = evaluate(Linear(), attacks="pgd,edits", n=10, **settings).accuracy
    other = evaluate(Linear(), "jpeg", attacks="pgd", n=10, **settings).accuracy
    evaluate(Linear(), attacks="pgd", n=10, eps=0.1, **settings)
    assert other["pgd"] != few["pgd"]

    latex = cli("table --format latex --decimals 2").out
    assert (
        latex.count(r"=A\&B\_1") == 2 and latex.count(r"\midrule") == 2 and "{c}{replayed}" in latex
    )
    assert f"{100 * clean:.2f}" in latex and "(n=40)" in latex
    assert rf"\textbf{{{100 * max(few['pgd'], other['pgd']):.2f}}}" in latex
    assert rf"\textbf{{{100 * min(few['pgd'], other['pgd']):.2f}}}" not in latex
    assert "*x*" not in table() and "| detector | defense | n | clean | pgd |" in table(
        attacks="pgd"
    )
    rows = list(csv.DictReader(io.StringIO(table(format="csv"))))
    plain = next(row for row in rows if row["edits"])
    assert (plain["clean"], plain["n clean"], plain["n pgd"]) == (f"{100 * clean:.1f}", "40", "10")
    assert plain["detector"].startswith("'=") and "Unknown metric" in cli("table --metric x").err
    assert query("SELECT max(n_clean) AS n FROM leaderboard")["n"][0] == 40
