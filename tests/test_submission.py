"""From a new defense to a published row, and every way in which `verify` says no."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aigibench import UserError, evaluate, files, query
from aigibench.report import markdown
from aigibench.results.store import Store
from aigibench.submission.submit import submit
from aigibench.submission.verification import verify
from conftest import SHARED
from toys import Linear, images, write

ROOT = Path(__file__).parents[1]
GIT = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def shell(script, folder=".", **environment):
    settings = os.environ | GIT | environment
    return subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=settings, capture_output=True, text=True
    )


def test_the_committed_markdown_is_a_fresh_render():
    assert markdown.changes(ROOT / "leaderboards") == {}


def test_contributing_leads_from_a_fresh_clone_to_a_row_on_the_board():
    """Its commands as they stand, on CIFAKE if that is at hand. The clone's code is what runs."""
    tracked = shell("git ls-files --cached --others --exclude-standard", ROOT).stdout.splitlines()
    for name in (n for n in tracked if (ROOT / n).exists() and not n.startswith("leaderboards/")):
        write(Path("origin", name), (ROOT / name).read_bytes())
    write("origin/leaderboards/results/.keep", "")
    assert not shell(
        "git init -qb main && git add . && git commit -qm Start && git clone -q . ../clone",
        "origin",
    ).returncode
    clone = Path("clone").resolve()
    program = write("bin/aigibench", f'#!/bin/sh\nexec {sys.executable} -m aigibench "$@"\n')
    program.chmod(0o755)
    environment = {
        "PATH": f"{program.parent.resolve()}:{os.environ['PATH']}",
        "PYTHONPATH": f"{clone}/benchmark:{clone}/model_zoo",
        "AIGIBENCH_DATA": str(SHARED),
    }
    dataset = "cifake" if (SHARED / "cifake").exists() else "starter"
    text = (clone / "CONTRIBUTING.md").read_text()
    _install, start, *steps = map(
        textwrap.dedent, re.findall(r"```sh\n(.*?) *```", text, re.DOTALL)
    )

    assert not shell(start, clone, **environment).returncode
    own = clone / re.search(r"Edit `(.*?)`", text)[1]
    own.write_text(edited := own.read_text().replace("x.flip(-1)", "x.flip(-2)"))
    done = shell("".join(steps).replace("cifake", dataset), clone, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "# Add npr." in done.stdout and "a fresh attack on 32 images" in done.stdout
    (board,) = clone.glob(f"leaderboards/{dataset}-*.md")
    assert re.search(
        rf"\| {'1' if dataset == 'cifake' else '.*'} \| \[npr\..* \| my-defense \| \*\*0\.0",
        board.read_text(),
    )
    changed = shell("git diff --name-only main", clone).stdout.split()
    assert [name for name in changed if not name.startswith("leaderboards/")] == [
        str(own.relative_to(clone))
    ]

    own.write_text(edited.replace("/ 2", "/ 3"))
    done = shell("aigibench verify --base main", clone, **environment)
    assert (
        done.returncode == 1
        and "The defense's code or settings changed after the run" in done.stdout
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    result = evaluate("npr", "trim-entropy", attacks="pgd,worst_case", n=20, results=folder)
    return folder, result.run_id


@pytest.fixture
def published(finished, monkeypatch):
    """A repository whose working tree holds one new, honest submission."""
    write("leaderboards/results/.keep", "")
    write(".gitignore", ".lock\naigibench-results\n")
    write("benchmark/aigibench/engine/judge.py", "")
    assert not shell("git init -qb main && git add . && git commit -qm Start").returncode
    submit(results=finished[0])
    monkeypatch.setattr(files, "PUBLISHED", Path("leaderboards/results").resolve())
    return Store(Path("leaderboards/results"), finished[1])


def faults(**settings):
    return "\n".join(fault for found in verify(base="main", **settings) for fault in found.faults)


def edit(path, change):
    table = pq.read_table(path)
    pq.write_table(pa.Table.from_pylist(change(table.to_pylist()), table.schema), path)


def edit_rows(store, change, total=True):
    """With `total`, as a careful cheat would: everything that follows from the rows is redone."""
    (path,) = store.folder.glob("images/*/rows-*")
    edit(path, change)
    if total:
        store.finish(store.existing(), 20)
        markdown.write(Path("leaderboards"))


def test_an_honest_submission_passes(cli, published):
    code, out, _ = cli("verify --base main --sample 8")
    assert code == 0 and "npr.starter with trim-entropy" in out and "a fresh attack on 8" in out


def test_edited_totals(published):
    def flatter(runs):
        next(t for t in runs[0]["totals"] if t["attack"] == "worst_case")["accuracy"] = 0.9
        return runs

    edit(published.run_file, flatter)
    assert (
        "Edited totals: the accuracy of worst_case at n=20 is 0.9, but its rows give 0.0"
        in faults()
    )


def test_an_edited_verdict(published):
    edit_rows(published, lambda rows: [rows[0] | {"correct": 1 - rows[0]["correct"]}, *rows[1:]])
    assert "Edited verdicts: 1 rows have a verdict that their score contradicts" in faults()


def test_one_survivor_forged_with_care(published):
    def forge(rows):
        clean = next(r for r in rows if r["attack"] == "clean" and r["correct"])
        others = [r for r in rows if r["position"] != clean["position"]]
        return others + [
            clean | {"attack": a} for a in ("clean", "pgd", "adapt1", "aa", "adaptive")
        ]

    edit_rows(published, forge)
    assert query("SELECT worst_case FROM leaderboard")["worst_case"][0] == 0.05
    assert faults() == "Edited verdicts: 1 images that count for worst_case fall when run afresh."


def test_a_replayed_column_forged_with_care(published):
    def forge(row):
        flipped = {"correct": 1 - row["correct"], "pick": 1 - row["pick"], "score": -row["score"]}
        return row | flipped if row["attack"] == "pgd" else row

    edit_rows(published, lambda rows: list(map(forge, rows)))
    assert "20 of 20 differ under a fresh pgd" in faults()


def test_dropped_images(published):
    edit_rows(published, lambda rows: [r for r in rows if r["position"] != 3], total=False)
    assert "Dropped images: 1 have no row, starting with position 3" in faults()


def test_a_dropped_image_replaced_by_another(published):
    def swap(rows):
        return [r for r in rows if r["position"] != 3] + [
            r | {"position": 3} for r in rows if r["position"] == 5
        ]

    edit_rows(published, swap)
    assert "Dropped images: position 3 is not the dataset's image there" in faults()


def test_a_weakened_protocol(published):
    weak = write("quick.toml", "apgd.steps = 1")
    result = evaluate("npr", protocol=weak, attacks="clean", n=2)
    with pytest.raises(
        UserError, match=r"Changed protocol: quick\.toml is not one of the released"
    ):
        submit([result.run_id])

    def weaken(runs):
        settings = json.loads(runs[0]["protocol_settings"]) | {"apgd": {"steps": 1}}
        return [runs[0] | {"protocol_settings": json.dumps(settings)}]

    edit(published.run_file, weaken)
    assert "Changed protocol: it differs from quick in apgd" in faults()


def test_a_smaller_budget_is_a_weakened_protocol(published):
    evaluate("npr", eps="1/255", attacks="clean", n=2)
    with pytest.raises(UserError, match="differs from quick in eps"):
        submit()


def test_a_claimed_rank_and_a_borrowed_name(published):
    edit(published.run_file, lambda runs: [runs[0] | {"defense": "trim"}])
    assert "Edited run: its defense is 'trim', not 'trim-entropy'" in faults()
    edit(published.run_file, lambda runs: [runs[0] | {"official_n": 20}])
    assert "claims a rank at 20 images" in faults()


def test_a_submission_that_also_changes_the_judge(published):
    write("benchmark/aigibench/engine/judge.py", "SLACK = 1")
    write("model_zoo/aigibench_zoo/imaging.py", "")
    found = faults(sample=1)
    assert "Changed judge: a submission may not change benchmark/aigibench/engine/judge.py" in found
    assert "imaging.py" in found


def test_published_rows_can_be_neither_removed_nor_hidden(published):
    assert not shell("git add . && git commit -qm Publish").returncode
    (path,) = published.folder.glob("images/*/rows-*")
    shutil.copy(path, twin := path.with_name("a.parquet"))
    assert "rows repeat an image and attack" in faults(sample=1)
    twin.unlink()
    published.run_file.unlink()
    assert "Changed history" in faults(sample=1)


def test_a_wrong_schema_a_broken_file_and_a_stale_page(published):
    Path("leaderboards/README.md").write_text("# Leaderboards\n")
    assert "Stale page: leaderboards/README.md" in faults(sample=1)
    pq.write_table(pq.read_table(published.run_file).drop_columns("flags"), published.run_file)
    assert "Wrong schema" in faults()
    published.run_file.write_text("no Parquet")
    assert "Cannot be read" in faults()


def test_what_others_cannot_run_is_not_submitted(published):
    before = sorted(Path("leaderboards").rglob("*"))
    write("mine.py", "def build(detector):\n    return detector\n")
    evaluate("npr", "mine.py:build", attacks="clean", n=2)
    with pytest.raises(UserError, match=r"needs mine\.py:build, which is not in the zoo"):
        submit()
    evaluate(Linear(), dataset=images(), attacks="clean")
    with pytest.raises(UserError, match="modules or tensors"):
        submit()
    assert sorted(Path("leaderboards").rglob("*")) == before
    with pytest.raises(UserError, match="only change through"):
        evaluate("npr", results="leaderboards/results")


def test_a_published_row_is_challenged_without_being_run_again(published, cli, monkeypatch):
    """The published run is made weak here, so that there is something left to break."""
    strong = evaluate("npr", attacks="pgd", n=4, save_images="saved", results="elsewhere")
    with monkeypatch.context() as patch:
        patch.setattr(
            "aigibench.engine.replayed.Crafter.column",
            lambda self, name, rows: (self.images.x[rows], 0 * rows),
        )
        patch.setattr("aigibench.engine.adaptive.stages", lambda *a: [])
        patch.setattr("aigibench.diagnostics.trials.run", lambda *a: (set(), []))
        weak = evaluate("npr", attacks="worst_case", n=4, results="weak")
    submit(results="weak")
    assert weak.accuracy["worst_case"] == 1

    folder = Path("saved", strong.run_id, "pgd")
    outside = np.load(folder / "real/0000.npy")
    np.save(folder / "real/0000.npy", (outside + 0.1).clip(0, 1))
    code, out, _ = cli("eval --model npr -n 4 --challenge", folder)
    assert (
        code == 0 and "4 images, 3 inside the ball, 3 of those called wrong, 3 of them for" in out
    )
    assert "**100.0** (51.0-100.0), best known 25.0" in submit()
    assert "best known 25.0" in Path("leaderboards/starter-quick.md").read_text()
    assert "False challenge" not in faults(sample=1)
    (proof,) = Path("leaderboards").rglob("*.npz")
    np.savez(proof, **{name: 0 * point for name, point in np.load(proof).items()})
    assert "False challenge: not all images" in faults(sample=1)


def test_new_defense_outside_a_clone_and_the_contract_check(cli, monkeypatch, tmp_path):
    shutil.copytree(files.ZOO, zoo := tmp_path / "site-packages" / "aigibench_zoo")
    monkeypatch.setattr(files, "ZOO", zoo)
    assert "aigibench check my_own.py:build" in cli("new-defense my-own").out
    for name, message in (
        ("my-own", "exists already"),
        ("trim", "exists already"),
        ("../x", "A name is"),
    ):
        assert message in cli("new-defense", name).err
    assert "can be evaluated" in cli("check my_own.py:build").out
    assert "finite gradient" in cli("check fast-at").out
    path = Path("my_own.py")
    path.write_text(path.read_text().replace("x.flip(-1)", "x.flip(0)"))
    code, _, err = cli("check my_own.py:build")
    assert code == 2 and "mixes the images of a batch" in err
