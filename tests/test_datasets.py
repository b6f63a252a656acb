"""Layouts, labels, splits and selection."""

import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aigibench import UserError, evaluate, files, query
from aigibench.data import index, order, sources
from aigibench.data.dataset import Dataset
from toys import BRIGHTNESS, Brightness, picture, table_bytes, write, zip_bytes

LABELS = [i % 2 for i in range(12)]
PICTURES = [picture(i, label) for i, label in enumerate(LABELS)]


def clean(dataset, **settings):
    return evaluate(Brightness(), dataset=dataset, attacks="clean", **settings)


def members(real="real", fake="fake", first=0, count=12, side=8):
    numbers = range(first, first + count)
    return {f"{(real, fake)[i % 2]}/{i}.png": picture(i, i % 2, side) for i in numbers}


def folder(contents, root="images"):
    for name, content in contents.items():
        write(Path(root, name), content)
    return Path(root)


@pytest.fixture
def expected():
    result = clean(folder(members(), "plain"), results="expected")
    assert (result.n, result.accuracy) == (12, {"clean": 1})
    return result.run_id


@pytest.mark.parametrize(
    ("real", "fake"),
    [
        ("0_real", "1_fake"),
        ("nature", "ai"),
        ("REAL", "FAKE"),
        ("1_Real", "0_Fake"),
        ("sd/val/Nature/cats/small", "sd/val/AI"),
        ("a b/real", "ü (2)/ai-generated"),
    ],
)
def test_folder_names_give_the_labels(real, fake, expected):
    clutter = dict.fromkeys(
        [".DS_Store", "Thumbs.db", f"{real}/._0.png", f"{fake}/notes.txt"], b"x"
    )
    clutter |= {"__MACOSX/real/0.png": b"x", f"{real}/.ipynb_checkpoints/0.png": b"x"}
    assert clean(folder(members(real, fake) | clutter)).run_id == expected
    assert clean(write("images.zip", zip_bytes(members(real, fake) | clutter))).run_id == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (members("cats", "dogs"), "cats do not say whether they are real or fake"),
        (members("0", "1"), "do not say"),
        (members("real", "surreal"), "surreal do not say"),
        (members("real", "real/fake"), "name both classes"),
        (members() | {"fake/copy.png": PICTURES[0]}, r"both real \(real/0.png\) and fake"),
        (members("train/real", "train/fake"), "only training images"),
        (members("test/real", "fake"), "in none of train, val and test"),
        ({"notes.md": b"x"}, "Found no images"),
    ],
)
def test_unclear_folders_get_a_message(contents, message):
    with pytest.raises(UserError, match=message):
        clean(folder(contents))


def test_tables_take_their_labels_from_names(expected):
    flipped = [1 - label for label in LABELS]
    for name, content in {
        "named.parquet": table_bytes(PICTURES, flipped, ["FAKE", "REAL"]),
        "text.parquet": table_bytes(PICTURES, [("nature", "AI")[label] for label in LABELS]),
        "stream.arrow": table_bytes(PICTURES, LABELS, ["real", "fake"], arrow=True),
    }.items():
        assert clean(write(name, content)).run_id == expected
    unnamed = write("repo/data/test.parquet", table_bytes(PICTURES, flipped))
    write("repo/teaser.png", PICTURES[0])
    with pytest.raises(UserError, match="--fake-label"):
        clean(unnamed)
    assert clean("repo", fake_label="0").run_id == expected
    assert clean("repo", fake_label="1").accuracy["clean"] == 0


def listing(row="{},{}", header="path,label\n", labels=("0", "1"), end="\n"):
    lines = (row.format(name, labels[i % 2]) for i, name in enumerate(members("a", "b")))
    return header + end.join(lines) + end


@pytest.mark.parametrize(
    "text",
    [
        listing(),
        listing(labels=("Real", "FAKE ")),
        listing(labels=("0.0", "1.0")),
        listing(labels=("0E+00", "1E+00")),
        listing(header=""),
        "\ufeff" + listing(header="path,label\r\n", end="\r\n"),
        listing("{};{};;", "sep=;\nPath;Label;;\n") + ";;;\n\n",
        listing("{}\t{}", "File name\tClass\n"),
        listing('"x, y",{1},"{0}"', "My images,,\n,,\nnote, label ,path\n"),
        listing().replace("/", "\\"),
    ],
)
def test_a_csv_list_as_spreadsheets_save_it(text, expected):
    assert clean(write(folder(members("a", "b")) / "list.csv", text)).run_id == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (listing() + "a/absent.png,0\n", "line 14: .*absent.png does not exist"),
        (listing() + "a/0.png,\n", "line 14 has no label"),
        (listing() + "a/0.png,2\n", "must have two classes"),
        (listing(labels=("TRUE", "FALSE")), "--fake-label"),
        (listing().encode("utf-16"), "CSV UTF-8"),
        ("path,label\nreal/0.png,1\n", "1 means fake, but the image is in the folder real"),
        ("one,two\n1,2\n", "columns path and label"),
    ],
)
def test_a_bad_csv_list_names_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        clean(write(folder(members("a", "b") | members()) / "list.csv", text))


def test_splits_are_disjoint_and_duplicates_count_once():
    contents = members("train/real", "train/fake", 8, 40) | members("test/real", "test/fake")
    dataset = Dataset(folder(contents | {"test/real/copy.png": PICTURES[0]}))
    splits = [set(table["id"].to_pylist()) for table in (dataset.test, *dataset.for_training())]
    assert [len(split) for split in splits] == [8, 36, 4]
    assert len(set.union(*splits)) == 48
    assert set(dataset.for_calibration()["id"].to_pylist()) == splits[2]


def test_a_split_column_is_honoured():
    splits = ["train"] * 8 + ["test"] * 4
    content = table_bytes(PICTURES, LABELS, ["real", "fake"], split=splits)
    assert clean(write("all.parquet", content)).n == 4


def test_without_validation_images_calibration_holds_out_the_end():
    root = folder(members(count=16))
    bare, defended = clean(root), clean(root, defense="trim")
    assert (bare.n, defended.n) == (16, 12)
    assert [row.image for row in defended.rows] == [row.image for row in bare.rows[:12]]


@given(
    st.lists(st.tuples(st.integers(0, 99), st.booleans()), min_size=1, unique_by=lambda t: t[0]),
    st.randoms(),
)
def test_the_order_is_balanced_and_depends_on_content_alone(images, random):
    def ordered(images):
        entries = [
            sources.ImageRef(str(random.random()), int(y), "", "", id=str(x)) for x, y in images
        ]
        table = index.SCHEMA.empty_table().from_pylist([e._asdict() for e in entries], index.SCHEMA)
        return order.balanced(order.distinct(table, ""))

    first = ordered(images)
    assert order.digest(first) == order.digest(ordered(random.sample(images * 2, 2 * len(images))))
    if fewer := min(sum(y for _, y in images), sum(not y for _, y in images)):
        assert first["label"].to_pylist() == [0, 1] * fewer


def test_a_repeat_run_reads_no_file_and_an_edit_is_seen(monkeypatch):
    root = folder(members())
    before = order.digest(Dataset(root).test)
    with monkeypatch.context() as patch:
        patch.delattr(sources, "read")
        assert order.digest(Dataset(root).test) == before
    path = root / "real/0.png"
    status = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert order.digest(Dataset(root).test) != before


def test_a_link_in_a_circle_is_harmless(expected):
    root = folder(members())
    (root / "real/back").symlink_to(root.resolve())
    assert clean(root).run_id == expected


def test_progans_class_of_trains_is_not_a_training_split():
    contents = {}
    for i, place in enumerate(["progan/train", "progan/sofa", "stylegan2/car", "biggan"]):
        contents |= members(f"{place}/0_real", f"{place}/1_fake", 4 * i, 4)
    result = clean("progan", data=folder(contents))
    assert {row.image.split("/")[1] for row in result.rows} == {"train", "sofa"}
    assert (result.n, result.accuracy) == (8, {"clean": 1})


def test_genimage_in_each_layout_gives_results_per_generator(cli):
    names = {"imagenet_ai_0419_sdv4": "stable_diffusion_v_1_4", "imagenet_glide": "glide"}
    for i, (official, mirrored) in enumerate(names.items()):
        # GLIDE's labels are swapped, so the model is wrong on all of its images.
        classes = [f"{official}/val/{name}" for name in ("nature", "ai")][:: 1 - 2 * i]
        folder(
            members(*classes, 6 * i, 6)
            | members(f"{official}/train/nature", f"{official}/train/ai", 50, 2)
        )
        content = table_bytes(
            PICTURES[6 * i : 6 * i + 6],
            [y ^ i for y in LABELS[:6]],
            arrow=True,
            generator=[mirrored] * 6,
        )
        write(f"mirror/data/test/{mirrored}/data-00000-of-00001.arrow", content)
    command = "eval --attacks clean --dataset genimage --model"
    official, mirror = (
        cli(command, BRIGHTNESS, "--json", "--data", d).json for d in ("images", "mirror")
    )
    assert official["run_id"] == mirror["run_id"]
    assert official["generators"] == {
        "glide": {"n": 6, "accuracy": {"clean": 0}},
        "sd14": {"n": 6, "accuracy": {"clean": 1}},
    }
    assert query("SELECT accuracy FROM generators ORDER BY generator")["accuracy"].tolist() == [
        0,
        1,
    ]
    assert ["sd14", "6", "100.0"] in map(
        str.split, cli(command, BRIGHTNESS, "--data", "images").out.splitlines()
    )
    assert clean("sd14", data="images").accuracy == {"clean": 1}


def test_a_format_that_predicts_the_label_is_flagged(cli):
    contents = {
        name: picture(i, i % 2, kind=("JPEG", "PNG")[i % 2]) for i, name in enumerate(members())
    }
    finished = cli("eval --attacks clean --json --model", BRIGHTNESS, "--dataset", folder(contents))
    assert finished.json["flags"] == ["format-predicts-label"]
    assert "format predicts the label" in finished.err


def test_a_missing_class_has_null_figures():
    result = evaluate(Brightness(), dataset=folder(members()) / "fake", protocol="quick")
    assert (result.n, result.flags) == (6, ["one-class"])
    assert {(total.real, total.fake is None) for total in result.totals.values()} == {(None, False)}
    assert query("SELECT real IS NULL AS absent FROM leaderboard")["absent"].all()


def test_starter_is_small_split_by_photograph_and_in_one_format():
    paths = list((files.PACKAGE / "data/starter").glob("*.parquet"))
    assert sum(path.stat().st_size for path in paths) <= 3_000_000
    splits = [pq.read_table(path)["image"].to_pylist() for path in paths]
    photographs = [{image["path"].split("/")[0] for image in split} for split in splits]
    assert sum(map(len, photographs)) == len(set.union(*photographs)) == 18
    credits = (files.PACKAGE / "data/starter/credits.toml").read_text()
    assert all(name in credits for name in set.union(*photographs))
    assert {image["bytes"][:26] for split in splits for image in split} == {
        splits[0][0]["bytes"][:26]
    }


def test_cifake_as_parquet_and_as_folders_is_the_same_run(shared):
    for path in shared("cifake").rglob("*.parquet"):
        for i, row in enumerate(pq.read_table(path).to_pylist()):
            place = Path("folders", path.name.split("-")[0], ("FAKE", "REAL")[row["label"]])
            write(place / f"{path.stem} ({i}).jpg", row["image"]["bytes"])
    parquet, folders = (
        evaluate("npr", "trim", "cifake", data=data, attacks="clean", results=f"from-{i}")
        for i, data in enumerate((shared("cifake"), "folders"))
    )
    assert (parquet.run_id, parquet.n, parquet.run.official_n) == (folders.run_id, 1000, 1000)
    assert [(r.image_id, r.score) for r in parquet.rows] == [
        (r.image_id, r.score) for r in folders.rows
    ]


@pytest.mark.parametrize(("name", "n"), [("progan-sample", 160), ("genimage-sample", 40)])
def test_the_samples_evaluate_as_they_are(shared, name, n):
    result = evaluate("npr.starter", dataset=shared(name), attacks="worst_case")
    assert result.n == n
    assert ("format-predicts-label" in result.flags) == (name == "genimage-sample")


@pytest.mark.parametrize(
    "subjects",
    [
        ("bullet_train", "cat"),
        ("blood_test", "bullet_train", "cat"),
        ("human", "cat"),
        ("nature", "city"),
    ],
)
@pytest.mark.parametrize("pattern", ["{label}/{subject}", "{subject}/{label}"])
def test_a_category_is_taken_for_neither_a_split_nor_a_class(subjects, pattern):
    contents = {}
    for i, subject in enumerate(subjects):
        names = (pattern.format(label=label, subject=subject) for label in ("real", "fake"))
        contents |= members(*names, 4 * i, 4)
    for source in (folder(contents), write("images.zip", zip_bytes(contents))):
        result = clean(source)
        assert (result.n, result.accuracy, result.left_out) == (len(contents), {"clean": 1}, {})


def test_a_class_folder_given_alone_names_all_below_it():
    contents = {f"fake/{('human', 'cat')[i % 2]}/{i}.png": picture(i, 1) for i in range(4)}
    assert clean(folder(contents) / "fake").totals["clean"].fake == 1


def test_images_are_known_by_their_content_and_names_need_not_be_utf8(cli, expected):
    suffixes = "", ".001", ".jpg_large", os.fsdecode("é".encode("latin-1")) + ".png"
    contents = {
        name[:-4] + suffixes[i % 4]: content for i, (name, content) in enumerate(members().items())
    }
    root = folder(contents, os.fsdecode("vérité".encode("latin-1")))
    assert clean(root).run_id == expected
    assert any("\\xe9" in name for name in query("SELECT image FROM images")["image"])
    assert len(cli("detect --model", BRIGHTNESS, root).out.splitlines()) == 12
    bare = {name[:-4]: content for name, content in members().items()}
    assert clean(write("bare.zip", zip_bytes(bare))).run_id == expected


def test_every_file_is_used_or_counted(cli):
    contents = members("train/real", "train/fake", 10, 6) | members("test/real", "test/fake")
    contents |= {"test/real/copy.png": PICTURES[0], "test/fake/a.jxl": b"x", "test/.DS_Store": b"x"}
    finished = cli(
        "eval --attacks clean -n 6 --json --model", BRIGHTNESS, "--dataset", folder(contents)
    )
    assert finished.json["left_out"] == {
        "are not read as labelled images, such as a.jxl": 1,
        "are copies of other images": 1,
        "are in the train split": 6,
        "are test images that the train split has too": 2,
        "come after the first 6": 4,
    }
    assert 6 + sum(finished.json["left_out"].values()) == len(contents) - 1
    assert "Left out: 6 files that are in the train split." in finished.err


def test_all_of_an_unbalanced_folder_is_used(cli):
    contents = {f"real/{i}.png": picture(i, i < 10) for i in range(100)}  # ten look fake
    root = folder(contents | {f"fake/{i}.png": picture(100 + i, 1) for i in range(4)})
    result = clean(root)
    assert (result.n, result.totals["clean"].real, result.flags) == (104, 0.9, ["unbalanced"])
    assert [row.label for row in result.rows[:10]] == [0, 1] * 4 + [0, 0]
    out = cli("eval --attacks clean --model", BRIGHTNESS, "--dataset", root).out
    assert "A constant guess scores 96.2%" in out and "real and fake: clean 95.0." in out


def test_clean_covers_a_folder_that_is_larger_than_the_protocol(cli):
    root, few = folder(members()), write("few.toml", "n = 4")
    assert clean(root, protocol=few, results="other").n == 12
    command = f"eval --attacks pgd --protocol {few} --dataset {root} --model {BRIGHTNESS}"
    assert "On all 12 images, clean accuracy is 100.0%" in cli(command).out
    found = cli(f"{command} --json").json
    assert (found["n"], found["clean_all"]["n"]) == (4, 12)


def test_a_corrected_generator_column_shows():
    root = folder(members("a", "b"))
    for names in (("sd", "mj"), ("sdxl", "mj")):
        rows = (f"{name},{i % 2},{names[i // 6]}" for i, name in enumerate(members("a", "b")))
        result = clean(write(root / "list.csv", "\n".join(["path,label,generator", *rows])))
        assert set(result.generators) == set(names)
