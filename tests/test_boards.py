"""Boards, exports and comparisons. The site is in test_site.py."""

import csv
import io
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy.stats import binomtest

from aigibench import UserError, compare, evaluate, files, query
from aigibench.report import markdown
from aigibench.results.comparison import difference, sign_test
from toys import Around, Linear, images, verdicts

HOSTILE = """=1+1 a|b <script>alert("x")</script> it's 50% $x_1$ \\input{y} `z` [l](m) www.a.b"""


def named(name):
    return type(name, (Linear,), {})()


@given(
    st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]) | st.sampled_from("_*&;:|<\\`"))
)
def test_any_name_is_one_cell_of_plain_text_in_markdown(name):
    table = f"| a | b |\n| --- | --- |\n| x {markdown.escape(name)} x | y |"
    cells = [
        t
        for t in MarkdownIt().enable(["table", "strikethrough"]).parse(table)
        if t.type == "inline"
    ]
    assert [cell.content for cell in cells[3:]] == ["y"]
    assert {part.type for part in cells[2].children} == {"text"}
    assert cells[2].children[0].content == f"x {' '.join(name.split())} x"


def test_a_name_stays_text_in_csv_latex_and_sql(cli):
    evaluate(named(HOSTILE), dataset=images(), attacks="clean")
    sql = "SELECT model, -1.5 AS number, flags FROM leaderboard"
    assert list(csv.reader(io.StringIO(cli("query --csv", sql).out)))[1][:2] == [
        "'" + HOSTILE,
        "-1.5",
    ]
    assert cli("query --latex", "SELECT model, eps FROM runs").out.splitlines()[4] == (
        r"=1+1 a\textbar{}b \textless{}script\textgreater{}"
        r"alert(\texttt{\char34}x\texttt{\char34})"
        r"\textless{}/script\textgreater{} it\textquotesingle{}s 50\% "
        r"\$x\_1\$ \textbackslash{}input"
        r"\{y\} \textasciigrave{}z\textasciigrave{} {[}l](m) www.a.b & 0.03137 \\"
    )
    assert "Found no run" in cli("compare", "x'; DROP TABLE runs; --", "y").err
    assert query(sql)["model"].tolist() == [HOSTILE]


def test_published_rows_stand_beside_the_users_own(cli):
    evaluate("npr", attacks="clean", n=4, results="theirs")
    shutil.copytree("theirs", files.PUBLISHED)
    assert query("SELECT n FROM leaderboard WHERE published")["n"].tolist() == [4]
    evaluate("npr", attacks="clean", n=2)
    assert sorted(query("SELECT n, published FROM leaderboard").values.tolist()) == [
        [2, False],
        [4, True],
    ]
    assert (len(query("FROM images")), len(query("FROM published.images"))) == (2, 4)
    assert cli("leaderboard").out.count("(yours)") == 1
    assert len(cli("query --no-published --json").json) == 1
    assert "No results in typo" in cli("query --results typo").err


def test_a_column_on_fewer_images_says_so():
    evaluate(Linear(), dataset=images(), protocol="quick", attacks="worst_case")
    result = evaluate(Linear(), dataset=images(), protocol="quick", attacks="square", n=10)
    assert f"| {100 * result.accuracy['square']:.1f} (n=10) |" in markdown.render(
        "aigibench-results"
    )


def test_write_and_check_keep_the_pages_in_step_with_the_results(cli):
    evaluate("npr", attacks="clean", n=2, results="leaderboards/results")
    notes = Path("leaderboards/notes.md")
    notes.write_text("Mine.")
    assert "Out of date" in cli("leaderboard --check").err
    assert cli("leaderboard --write").code == cli("leaderboard --check").code == 0
    (page,) = Path("leaderboards/entries").iterdir()
    command = "eval --model npr.starter --defense none --dataset starter --protocol quick"
    command += " -n 2 --attacks clean"
    assert f"aigibench {command}\n" in page.read_text()
    assert cli(command, "--json").json["run_id"] == page.stem
    shutil.rmtree("leaderboards/results/runs")
    assert cli("leaderboard --write").code == 0 and not page.exists() and notes.exists()


@given(st.integers(0, 300), st.integers(1, 300))
def test_the_paired_test_is_the_exact_binomial(wins, losses):
    assert sign_test(wins, losses) == pytest.approx(binomtest(wins, wins + losses).pvalue)


def test_the_interval_of_a_difference_is_agresti_and_mins():
    pairs = [(1, 0)] * 30 + [(0, 1)] * 10 + [(1, 1)] * 160
    b, c, n = 30.5, 10.5, 202
    spread = 1.959964 * (b + c - (b - c) ** 2 / n) ** 0.5 / n
    found = difference("clean", pairs)
    assert (found.low, found.high) == pytest.approx(
        ((b - c) / n - spread, (b - c) / n + spread), abs=1e-3
    )


def test_compare_pairs_the_images_that_both_runs_have(cli):
    a = evaluate(Linear(), dataset=images(), attacks="pgd")
    b = evaluate(Around(Linear(), lambda m, x: m(x) + 3), dataset=images(), attacks="pgd", n=30)
    clean, pgd = compare("Linear", b.run_id[:6]).columns
    pairs = list(zip(verdicts(a, "pgd"), verdicts(b, "pgd"), strict=False))
    assert (clean.n, pgd.only_a, pgd.only_b) == (30, pairs.count((1, 0)), pairs.count((0, 1)))
    assert pgd.only_a and pgd.only_b and pgd.b == b.accuracy["pgd"]
    assert f"{pgd.only_a} / {pgd.only_b}" in cli("compare Linear Around+none").out

    other = evaluate(Linear(), dataset=images(), attacks="clean", eps="1/255")
    with pytest.raises(UserError, match="fits several runs"):
        compare("Linear", "Around")
    with pytest.raises(UserError, match="different protocols or budgets"):
        compare(other.run_id, "Around")
