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

from aigibench import UserError, columns, evaluate, files, query, train
from aigibench.attacks import registry
from aigibench.report import markdown
from aigibench.results import identity, origin
from aigibench.results.store import Store, run_files
from aigibench.submission import code, generated
from aigibench.submission.submit import submit
from aigibench.submission.verification import verify
from conftest import SHARED
from toys import Linear, images, write, write_folder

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
    assert "# Add npr." in done.stdout and "a fresh attack on every survivor" in done.stdout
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
    assert len([line for line in done.stdout.splitlines() if line.startswith("ok ")]) == 2
    done = shell("aigibench verify --base main", clone, **environment)
    assert done.returncode == 1 and "the answers of my-defense@1 have moved" in done.stdout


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
    assert code == 0 and "npr.starter with trim-entropy" in out and "a fresh attack on every" in out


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


def test_a_published_row_is_challenged_without_being_run_again(
    published, cli, monkeypatch, fake_attack
):
    """The published run is made weak here, so that there is something left to break."""
    strong = evaluate("npr", attacks="pgd", n=4, save_images="saved", results="elsewhere")
    honest = dict(registry.ATTACKS)
    for name in columns.RANKING:
        fake_attack(name, lambda context, batch, settings: batch.x)
    with monkeypatch.context() as patch:
        patch.setattr("aigibench.diagnostics.trials.run", lambda *a: (set(), []))
        weak = evaluate("npr", attacks="worst_case", n=4, results="weak")
    registry.ATTACKS.update(honest)
    submit(results="weak")
    assert weak.accuracy["worst_case"] == 1

    folder = Path("saved", strong.run_id, "pgd")
    outside = np.load(folder / "real/0000.npy")
    np.save(folder / "real/0000.npy", (outside + 0.1).clip(0, 1))
    code, out, _ = cli("eval --model npr -n 4 --challenge", folder)
    assert (
        code == 0 and "4 images, 3 inside the ball, 3 of those called wrong, 3 of them for" in out
    )
    assert "25.0" in submit()
    row = query(f"SELECT worst_case, best_known FROM leaderboard WHERE run_id = '{weak.run_id}'")
    assert row.iloc[-1].tolist() == [1, 0.25]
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


def test_a_pull_request_is_compared_with_the_base_that_it_was_merged_into(published):
    """As GitHub checks it out, after main has moved on."""
    script = """git switch -qc entry && git add . && git commit -qm Entry && git switch -q main
        echo 'SLACK = 0' > benchmark/aigibench/engine/judge.py && git commit -qam Later
        git switch -q --detach && git merge -q --no-ff entry -m Merge"""
    assert not shell(script).returncode
    base = re.search(r"BASE: (.*)", (ROOT / ".github/workflows/verify.yml").read_text())[1]
    assert [found.faults for found in verify(base=base, sample=1)] == [[], []]
    assert "Changed judge" in next(verify(base="main^", sample=1)).faults[0]


def test_verify_with_a_base_attacks_the_submission_first_and_then_what_it_touches(published):
    assert not shell("git add . && git commit -qm Publish").returncode
    evaluate("npr", "jpeg", attacks="clean", n=2)
    submit()

    def subjects():
        return [found.subject.split(",")[0].split()[-1] for found in verify(base="main", sample=1)]

    assert subjects() == ["jpeg", "Markdown"]
    write("model_zoo/aigibench_zoo/defenses/smoothing.py", "")
    assert subjects() == ["jpeg", "Markdown"]
    write("model_zoo/aigibench_zoo/defenses/trim.py", "")  # which trim-entropy imports
    assert subjects() == ["jpeg", "trim-entropy", "Markdown"]


def test_an_entry_is_published_once_and_under_its_own_names(published):
    settings = {"attacks": "clean", "n": 2}
    assert evaluate("npr", "trim-entropy", **settings).run_id == published.run_id
    evaluate("npr", "trim-entropy", fresh=True, **settings)
    with pytest.raises(UserError, match=f"published as run {published.run_id}"):
        submit()
    evaluate("npr", name="smoothcnn", **settings)
    with pytest.raises(UserError, match='--name ""'):
        submit()


def test_advice_on_missing_images_works_for_every_command(hub):
    with pytest.raises(UserError, match="set AIGIBENCH_DATA to the folder that holds it"):
        evaluate("npr", dataset="cifake")


@pytest.mark.parametrize("dataset", ["at hand", "absent"])
def test_comments_change_no_row_and_moved_logits_need_a_new_version(dataset, monkeypatch):
    """In a copy of the zoo. A row whose weights and images are absent is guarded as well."""
    Path("leaderboards/results").mkdir(parents=True)
    if dataset == "absent":
        write_folder("data/mine", 20)
        monkeypatch.setenv("AIGIBENCH_DATA", "data")
        evaluate(train("npr", "mine", epochs=1), "trim", "mine", attacks="clean")
    else:
        evaluate("npr", "trim", attacks="clean", n=2)
    submit()
    zoo = Path(shutil.copytree(files.ZOO, "zoo/aigibench_zoo"))

    def verified():
        command = f"{sys.executable} -B -m aigibench verify --sample 0"
        done = shell(command, PYTHONPATH="zoo", AIGIBENCH_HOME="empty", AIGIBENCH_DATA="")
        return done.returncode, done.stdout

    def replace(name, old, new):
        text = (zoo / name).read_text()
        assert old in text
        (zoo / name).write_text(text.replace(old, new))

    shutil.rmtree(zoo / "__pycache__", ignore_errors=True)
    for path in [*zoo.rglob("*.py"), *zoo.rglob("*.toml")]:
        path.write_text(f"# a comment\n{path.read_text()}")
    code, out = verified()
    assert code == 0 and ("generated weights" in out) == (dataset == "absent")
    replace("defenses/trim.py", "FALSE_ALARMS = 0.005", "FALSE_ALARMS = 0.2")
    code, out = verified()
    assert code == 1 and "set VERSION = 3 in trim.py" in out
    replace("layers.py", "(0.229, 0.224", "(0.25, 0.224")
    code, out = verified()
    assert code == 1 and "set VERSION = 2 in npr.py" in out
    replace("detectors/npr.py", "VERSION = 1", "VERSION = 2")
    code, out = verified()
    assert code == 0 and "it ran npr@1, and the zoo has npr@2" in out


def test_the_zoo_still_gives_the_probes_of_every_published_row():
    """On generated weights, and except for rows that need a download."""
    results, checked = ROOT / "leaderboards" / "results", set()
    known = identity.stored(results)
    assert known.keys() == {path.stem for path in run_files(results)}
    for run_id, row in known.items():
        arguments = origin.read(results, run_id).arguments
        entry = row.model, row.defense, str(arguments.get("options"))
        if not (row.model.startswith("univfd") or "diffpure" in row.defense or entry in checked):
            checked.add(entry)
            assert code.superseded(row) or not generated.moved(
                row.generated, row.model.partition("@")[0], arguments
            )
    assert len(checked) > 20


def test_a_finished_run_learns_that_its_weights_have_entered_the_zoo(monkeypatch):
    name = train("birdlotfi", n=8, epochs=1)
    first = evaluate(name, attacks="pgd", n=4)
    assert origin.read(Path(files.RESULTS), first.run_id).weights == "recipe"

    monkeypatch.setattr(files, "ZOO", Path(shutil.copytree(files.ZOO, "zoo")).resolve())
    for path in (files.cache() / "models").iterdir():
        shutil.move(path, files.ZOO / "cards")
    second = evaluate(name, attacks="pgd", n=4)
    assert (second.run_id, second.rows) == (first.run_id, first.rows)
    assert origin.read(Path(files.RESULTS), first.run_id).weights == "ship"
