"""What the pages say, read from their Markdown, and that their links lead somewhere."""

import html
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import made_up
from aigibench import evaluate, files
from aigibench.report import catalog, guide, markdown
from toys import Linear, images, write

ROOT = Path(__file__).parents[1]


def rendered(folder):
    return {path.stem: html.unescape(text) for path, text in markdown.changes(folder).items()}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """By their file's stem, and the entries also by the names that `made_up.thumbnails` gives."""
    folder = tmp_path_factory.mktemp("leaderboards")
    for name in ("reported.toml", "papers.toml"):
        shutil.copy(ROOT / "leaderboards" / name, folder)
    ids = made_up.thumbnails(folder / "results")
    made_up.published_detectors(folder / "results")
    found = rendered(folder)
    return found | {name: found[run_id] for name, run_id in ids.items()}


def rows(text):
    """Those of every table, as dictionaries, without links and emphasis."""
    plain = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text).replace("*", "")
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", plain, re.M):
        header, _, *lines = (line[2:-2].split(" | ") for line in table.splitlines())
        found += [dict(zip(header, line, strict=True)) for line in lines]
    return found


def test_the_front_page_says_what_is_measured_and_what_was_found(pages):
    front = pages["README"]
    for words in ("AI-generated", "detector", "adversarial", "8/255", "100 images of progan-mini"):
        assert words in front.partition("## Boards")[0]
    assert "99.0% without an attack, 36.0% to 82.0% after ordinary edits" in front
    assert "0 of 3 beat the 50%" in front
    assert front.index("top of progan-mini") < front.index("top of cifake")


def test_without_a_ladder_the_picture_shows_rows_that_anyone_can_attack(tmp_path):
    made_up.thumbnails(tmp_path / "results")
    shown = {row["entry"]: row for row in rows(rendered(tmp_path)["README"]) if "entry" in row}
    assert list(shown) == [
        *("smoothcnn.cifake", "npr.cifake with jpeg", "npr.cifake", "npr.cifake with trim")
    ]
    assert list(shown["npr.cifake with trim"].values())[1:] == ["94.0", "100.0", "0.0"]


@pytest.mark.parametrize("name", ["README", "cifake-standard", "progan-mini-standard"])
def test_the_key_explains_every_column_and_flag(pages, name):
    tables = [row for row in rows(pages[name]) if "model" in row]
    flags = {f"flag {flag}" for row in tables for flag in row.get("flags", "").split(", ") if flag}
    used = {header for row in tables for header in row} | flags
    assert len(used) > 8 and used <= set(re.findall(r"^- \*\*(.*?)\*\*: \w", pages[name], re.M))


def test_each_version_is_ranked_in_a_section_of_its_own(pages):
    _, latest, older, others, _ = pages["cifake-standard"].split("\n## ")
    assert latest.startswith("Ranked under version 3") and "freqnet" not in latest
    assert [(row["rank"], row["model"]) for row in rows(older)[:2]] == [
        ("", "constant guess"),
        ("1", "freqnet.cifake"),
    ]
    assert rows(others)[1]["settings"] == "n=8, 8/255, v3"


def test_an_entry_says_what_it_is_and_why_its_numbers_differ(pages):
    page = pages["trim"]
    assert re.search(
        r"detector\*\*: Neighbouring pixel.*\(https://arxiv.org/abs/2312.10461\)", page
    )
    assert re.search(r"defense\*\*: TRIM.*invert the answer.*abs/2505.22604\)", page)
    figures = {row["attack"]: row["accuracy (95% CI)"].split()[0] for row in rows(page)}
    assert (figures["pgd (replayed)"], figures["worst case"]) == ("100.0", "0.0")
    assert "Its 100.0% under PGD is no measure of robustness" in page
    assert "**adaptive, stage lower bare**: 94 of 100." in page and "**no attack**: 6 of" in page
    assert "140.2 MFLOPs" in page and "1,912 ms" in page
    assert "replayed" not in pages["bare"]  # there is no defense for it not to know


def test_code_from_elsewhere_is_not_described_as_the_zoos():
    def trim(detector):
        return type("trim", (Linear,), {})()

    evaluate(type("npr", (Linear,), {})(), trim, images(), attacks="clean")
    (entry,) = catalog.entries(Path("aigibench-results"), ROOT / "leaderboards/none")
    assert entry["name"] == "npr with trim"
    for part in (entry["detector"], *entry["defenses"]):
        assert "no description" in part.summary and not part.link


def test_a_papers_figure_stands_beside_the_one_measured_on_the_nearest_images(pages):
    progan, genimage = (rows(part) for part in pages["reported"].split("\n## ")[1:3])
    found = {(row["detector"], row["defense"]): row for row in progan}
    trim, undefended = found["npr", "trim"], found["univfd", "none"]
    assert (trim["clean"], trim["pgd"], trim["cw"]) == ("92.22 (94.0)", "99.98 (100.0)", "94.78")
    assert (trim["our images"], trim["worst case"]) == ("≠ cifake (other data, n=100)", "0.0")
    assert undefended["our images"] == "≠ progan-mini (a sample, n=100)"
    assert undefended["pgd"] == "0.00 (0.0)"
    assert found["cnnspot", "trim"]["our images"] == "not measured"
    assert not any("a sample" in row["our images"] for row in genimage)


def test_the_ladder_and_the_metrics_are_on_the_board_and_the_entry(pages):
    row = next(r for r in rows(pages["progan-mini-standard"]) if r["model"] == "ferretnet.progan")
    rungs = [row[name] for name in ("clean", "edits", "transfer", "queries", "worst case")]
    assert rungs == ["99.0", "48.0", "20.0", "4.0", "0.0"]
    # Five of each class are wrong, with the most confident scores of all: 0.9 * 0.9 of the pairs.
    best = next(r for r in rows(pages["cifake-standard"]) if r["model"] == "smoothcnn.cifake")
    clean, *_, known = rows(pages["best"])
    assert best["AUC"] == clean["AUC"] == "81.0" and best["AP"] == clean["AP"] != "-"
    assert clean["TPR at 1%"] == "0.0" and known["AUC"] == "-"


def test_l2_has_a_board_of_its_own_and_fakes_only_is_marked():
    settings = {"dataset": images(8), "attacks": "pgd", "protocol": "quick"}
    for change in ({}, {"norm": "l2", "eps": 0.25}, {"classes": "fake"}):
        evaluate(Linear(), **settings | change)
    boards = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", markdown.render(files.RESULTS), re.M))
    assert {title: sorted(r["settings"] for r in rows(text)) for title, text in boards.items()} == {
        "tensors, quick protocol": ["n=8, 8/255, fakes only, v3", "n=8, 8/255, v3"],
        "tensors, quick protocol, L2": ["n=8, L2 0.25, v3"],
    }


def test_versions_of_a_file_and_budgets_can_be_told_apart_and_read_plainly(cli):
    made_up.thumbnails(files.PUBLISHED)
    model = "mine.py:build"
    for gain, eps in ((1, None), (2, None), (2, 9 / 255)):
        write("mine.py", f"from toys import Linear\ndef build(): return Linear(32, {gain})")
        evaluate(model, attacks="clean", n=2, eps=eps)
    own = [e for e in catalog.entries(files.RESULTS, files.PUBLISHED) if not e["published"]]
    assert len({e["name"] for e in own}) == len({e["short"] for e in own}) == 3
    assert all(e["name"].endswith("yours)") for e in own)
    assert [e["command"].partition("--eps ")[2] for e in own if "9/255" in e["name"]] == ["9/255"]
    printed = cli("leaderboard").out
    assert printed.count("(yours)") == 3 and model in printed and "&#" not in printed
    assert not re.search(r"\d\.\d{4}|e\+\d|^\|[ |]*\|$", printed, re.M)


def test_a_guess_of_50_is_not_shown_for_unbalanced_images():
    x, labels = images(8)
    for kept, guesses in (([0, 1, 3, 5, 7], 0), (slice(None), 1)):
        settings = {"attacks": "worst_case", "protocol": "quick", "results": f"results{guesses}"}
        evaluate(Linear(), dataset=(x[kept], labels[kept]), **settings)
        assert markdown.render(settings["results"]).count("| *constant guess* |") == guesses


def test_the_citation_is_the_one_in_citation_cff(pages):
    cff = (ROOT / "CITATION.cff").read_text()
    for field, value in (("title", guide.TITLE), ("name", guide.AUTHOR)):
        assert f'{field}: "{value}"' in cff and value in pages["guide"]


def test_the_causes_of_each_published_rows_errors_add_up():
    entries = [e for e in catalog.entries(None, ROOT / "leaderboards/results") if e["best_known"]]
    assert entries
    for e in entries:
        lost = sum(loss["images"] for loss in e["losses"])
        assert lost == pytest.approx(e["n"] * (1 - e["best_known"]), abs=1e-3), e["name"]


def test_the_published_site_is_built_without_torch_and_every_link_leads_somewhere():
    repository = "https://example.org/owner/name"
    program = "import sys; sys.modules['torch'] = None; from aigibench.cli import main; main()"
    arguments = ["leaderboard", "--site", "site", "--repository", repository]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    read, broken, reached = cache(Path.read_text), [], set()
    for page in Path("site").resolve().rglob("*.html"):
        for link in set(re.findall(r'(?:href|src)="(?!data:)([^"]*)"', read(page))):
            path, _, section = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if path.startswith(f"{repository}/blob/HEAD/"):
                target, section = ROOT / path.partition("/HEAD/")[2], ""
            elif path.startswith("https://"):
                continue
            if (
                not link
                or not target.exists()
                or (section and f'id="{section}"' not in read(target))
            ):
                broken.append((page.name, link))
            reached.add(target.name)
    assert broken == []
    assert {"findings.html", "contributing.html", "aigibench.cff", "sweeps"} <= reached
    assert f"git clone {repository} &amp;&amp; cd name" in Path("site/guide.html").read_text()


def test_a_repository_is_a_web_address(cli):
    assert "https://HOST/OWNER/NAME" in cli("leaderboard --site site --repository javascript:x").err
