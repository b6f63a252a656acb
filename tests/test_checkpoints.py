import argparse
import os
import pickle
import re
import zipfile
from pathlib import Path

import pytest
import torch

from aigibench import UserError, evaluate, files, load_model, names
from aigibench.entries import cards
from toys import write


@pytest.fixture(scope="module")
def state():
    return {
        key: value.clone() for key, value in load_model("npr.cifake").network.state_dict().items()
    }


def saved(content, path="weights.pth", **options):
    torch.save(content, path, **options)
    return path


def saved_on_a_gpu(state):
    with zipfile.ZipFile(saved(state)) as source, zipfile.ZipFile("gpu.pth", "w") as copy:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("data.pkl"):
                assert b"X\x03\0\0\0cpu" in content
                content = content.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:7")
            copy.writestr(name, content)
    return "gpu.pth"


@pytest.mark.parametrize(
    "save",
    [
        saved,
        saved_on_a_gpu,
        lambda s: saved({"model": s, "optimizer": {}, "args": argparse.Namespace(lr=1)}),
        lambda s: saved({"state_dict": {f"module.{key}": value for key, value in s.items()}}),
        lambda s: saved(s, _use_new_zipfile_serialization=False),
    ],
)
def test_checkpoints_load_however_they_were_saved(state, save):
    expected = evaluate("npr.cifake", crop=32, dry_run=True).run.model_hash
    assert evaluate("npr", checkpoint=save(state), dry_run=True).run.model_hash == expected


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda s: saved({k: v for k, v in s.items() if k != "fc1.bias"}), "lacks fc1.bias"),
        (lambda s: saved(s | {"extra": torch.ones(1)}), "has unexpected extra"),
        (lambda s: saved(s | {"fc1.bias": torch.ones(2)}), "wrong shape for fc1.bias"),
        (lambda s: saved([1, 2]), "Found no weights"),
        (lambda s: write("page.pth", "<html>"), "not a checkpoint"),
        (lambda s: write("code.pth", pickle.dumps(RunsCode(), 2)), "not a checkpoint"),
    ],
)
def test_a_bad_checkpoint_fails_and_writes_nothing(state, save, message):
    path = Path(save(state))
    with pytest.raises(UserError, match=message):
        evaluate("npr", checkpoint=path)
    assert list(Path().iterdir()) == [path]


def test_a_checkpoint_for_full_size_images_gets_the_published_input_rule(state):
    assert str(load_model("npr", checkpoint=saved(state)).preprocess) == "resize to 256x256"
    assert str(load_model("npr.genimage", checkpoint=saved(state)).preprocess).startswith("tile")


def test_missing_weights_say_how_to_get_them():
    with pytest.raises(UserError, match=r"freqnet-v2.pth from https://github.* --checkpoint"):
        load_model("freqnet")
    for model in ("resnet18", "cnnspot"):
        with pytest.raises(UserError, match=f"aigibench train --model {model} --dataset starter"):
            evaluate(model)


def test_cards_are_valid_and_listed(cli):
    listed = {row["name"]: row["weights"] for row in cli("list models --json").json}
    for name, path in names.available("checkpoint").items():
        weights = cards.read(path).weights
        assert name.partition(".")[0] in names.available("detector")
        assert re.fullmatch("[0-9a-f]{64}", weights.sha256 or "0" * 64)
        assert (listed[name] == "ship") == (path.parent / weights.file).exists()
    assert [listed[name] for name in ("commfor.224", "safe.progan", "enet")] == [
        "download",
        "download by hand",
        "must be trained",
    ]
    assert sum(path.stat().st_size for path in (files.ZOO / "weights").iterdir()) < 15e6
