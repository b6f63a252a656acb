import argparse
import os
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from aigibench import UserError, detect, evaluate, files, load_model, names
from aigibench.entries import cards, checkpoints
from toys import images, small_cnn, write, write_folder

OLD = {"_use_new_zipfile_serialization": False}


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
        lambda s: saved(s, **OLD),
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
    assert [listed[name] for name in ("commfor.224", "freqnet.progan", "enet")] == [
        "download",
        "download by hand",
        "must be trained",
    ]
    assert sum(path.stat().st_size for path in (files.ZOO / "weights").iterdir()) < 15e6


class Settings(dict):
    """As Lightning's hyperparameters are."""


class Evaluates:
    def __reduce__(self):
        return eval, ("open('ran', 'w')",)


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


EXTRAS = {"best": np.float64(0.9), "curve": np.ones(3), "folder": Path("runs"), "x": Evaluates()}


@pytest.mark.parametrize(
    "save",
    [
        lambda s: saved(
            {
                "state_dict": prefixed("model.", s) | {"criterion.pos_weight": torch.ones(1)},
                "hyper_parameters": Settings(lr=1, root=Path("data")),
                "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3)}}}],
            }
        ),
        lambda s: saved({"model": s, **EXTRAS}),
        lambda s: saved({"model": s, **EXTRAS}, **OLD),
        lambda s: saved({"netC": prefixed("_orig_mod.module.", s), "optim": {0: s}, "step": 3}),
        lambda s: saved(s | {"epoch": 3}),
        lambda s: saved(load_model("npr.cifake").network),
        lambda s: saved(load_model("npr.cifake").network, **OLD),
    ],
    ids=[
        "Lightning",
        "other objects",
        "old format",
        "own key",
        "flat",
        "whole module",
        "old module",
    ],
)
def test_what_training_scripts_save_beside_the_weights_is_passed_over(state, save):
    loaded = load_model("npr.cifake", checkpoint=save(state)).network.state_dict()
    assert all(torch.equal(loaded[key], tensor) for key, tensor in state.items())
    assert not Path("ran").exists()


def test_the_old_format_keeps_views_and_types_and_is_refused_when_cut_off():
    whole = torch.arange(24.0).view(4, 6)
    tensors = {"a": whole, "b": whole.T[1:, ::2], "c": whole.half(), "d": torch.tensor(7)}
    tensors |= {"e": whole > 5, "f": torch.empty(0), "g": whole.bfloat16()}
    path = Path(saved(tensors, **OLD))
    torch.testing.assert_close(checkpoints.read(path).state, tensors, rtol=0, atol=0)
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match="cut off"):
            checkpoints.read(path)


def test_bare_weights_load_into_a_wrapper():
    write("mine.py", "from toys import *\nbuild = lambda: Around(small_cnn(), lambda m, x: m(x))")
    other, x = small_cnn(seed=1), images()[0]
    model = load_model("mine.py:build", checkpoint=saved(other.state_dict()))
    assert torch.equal(model(x), other(x).flatten())


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda s: saved({"teacher": s, "student": s}), "under 'teacher', 'student'"),
        (lambda s: saved(prefixed("ema.", s) | prefixed("net.", s)), "twice, under ema. and net."),
        (lambda s: saved(prefixed("net.", s) | {"temperature": torch.ones(1)}), "temperature"),
        (lambda s: saved({"model": s, "class_to_idx": {"fake": 0, "real": 1}}), "--fake-class"),
    ],
)
def test_a_checkpoint_that_could_mean_two_things_is_refused(state, save, message):
    with pytest.raises(UserError, match=message):
        evaluate("npr", checkpoint=save(state), attacks="clean")


def test_on_ones_own_photos_a_bare_name_means_the_published_weights(hub):
    for folder in ("photos", "./starter"):
        write_folder(folder)
        with pytest.raises(UserError, match=r"sidbench/npr/NPR\.pth"):
            evaluate("npr", dataset=folder)
    for call in (lambda: detect("photos", "npr"), lambda: load_model("npr")):
        with pytest.raises(UserError, match=r"sidbench/npr/NPR\.pth"):
            call()
    assert load_model("npr", "starter").name == "npr.starter"
