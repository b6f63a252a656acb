import inspect
import re
import shutil
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from aigibench import UserError, devices, evaluate, files, load_model, train
from aigibench.cli.train import command as train_command
from aigibench.sweeps.plan import Training
from aigibench.training import batches
from aigibench.training.optimizer import Optimizer
from aigibench.training.recipe import Recipe
from toys import picture, write


def weights(name):
    return (files.cache() / "models" / f"{name}.safetensors").read_bytes()


class Products(TorchDispatchMode):
    """Records the types in which matrices are multiplied."""

    types = frozenset()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "mm" in function.__name__:
            self.types |= {args[0].dtype}
        return function(*args, **kwargs or {})


@pytest.fixture
def photos():
    for i in range(60):
        write(f"my photos/{('real', 'fake')[i % 2]}/{i}.png", picture(i, i % 2, 16 + i % 3))
    return "my photos"


def test_a_folder_trains_a_model_that_eval_finds_and_tests_on_unseen_images(photos, cli):
    finished = cli("train --model birdlotfi --epochs 5 --batch-size 8 --dataset", photos)
    assert finished.out == "Use it with --model birdlotfi.my-photos\n"
    result = evaluate("birdlotfi", dataset=photos, attacks="clean")
    assert (result.run.model, result.n, result.accuracy) == (
        "birdlotfi.my-photos",
        12,
        {"clean": 1},
    )
    assert evaluate("birdlotfi", "trim", photos, attacks="clean").n == 10


@pytest.mark.parametrize("average", [0, 0.5])
def test_training_is_seeded_and_resumes_to_the_same_weights(monkeypatch, average):
    settings = {"epochs": 3, "n": 32, "batch_size": 16, "average": average}
    whole = weights(train("npr", tag="whole", **settings))
    assert weights(train("npr", tag="other", seed=1, **settings)) != whole

    epoch, started = batches.Batches.epoch, []

    def stopping(self, seed, device):
        started.append(seed)
        if len(started) == 3:
            raise KeyboardInterrupt
        return epoch(self, seed, device)

    monkeypatch.setattr(batches.Batches, "epoch", stopping)
    with pytest.raises(KeyboardInterrupt):
        train("npr", tag="stopped", **settings)
    assert weights(train("npr", tag="stopped", **settings)) == whole
    assert len(started) == 4


def test_a_long_run_is_validated_less_often_and_always_at_its_end(caplog):
    with caplog.at_level("INFO"):
        train("birdlotfi", n=4, epochs=61)
    assert re.findall(r"Epoch (\d+):", caplog.text) == [str(e) for e in range(1, 62, 3)]


def test_the_saved_weights_are_the_moving_average(monkeypatch):
    descend, seen = Optimizer.descend, []

    def watched(self, loss, lr):
        descend(self, loss, lr)
        seen.append(self.parameters[0].detach().clone())

    monkeypatch.setattr(Optimizer, "descend", watched)
    name = train("birdlotfi", n=32, epochs=2, batch_size=16, average=0.5)
    a, b, c, d = seen
    saved = next(load_model(name).parameters())
    assert torch.allclose(saved, (a + b) / 8 + c / 4 + d / 2, atol=1e-7)
    assert not torch.allclose(saved, d, atol=1e-4)
    with pytest.raises(UserError, match="--overwrite"):
        train("birdlotfi", n=32, epochs=2, batch_size=16)


def test_muon_takes_the_same_step_without_emulating_bfloat16(monkeypatch):
    def step(in_hardware):
        monkeypatch.setattr(devices, "has_bfloat16", lambda device: in_hardware)
        kernel = torch.nn.Parameter(torch.zeros(8, 4, 3, 3))
        slope = torch.randn(kernel.shape, generator=torch.Generator().manual_seed(0))
        with Products() as products:
            Optimizer([kernel], Recipe(optimizer="muon")).descend((kernel * slope).sum(), 1)
        return kernel.detach(), products.types

    (narrow, narrow_types), (wide, wide_types) = step(True), step(False)
    assert (narrow_types, wide_types) == ({torch.bfloat16}, {torch.float32})
    assert (wide - narrow).norm() < 0.03 * narrow.norm()


def test_every_setting_of_a_recipe_is_a_flag_and_a_key_of_a_sweep():
    """A card's command must repeat what was trained from Python."""
    flags = inspect.signature(train_command).parameters.keys()
    assert Recipe.model_fields.keys() <= flags & Training.model_fields.keys()


def test_a_model_that_only_gives_answers_is_refused():
    write("mine.py", "build = lambda: lambda pictures: [-1.0] * len(pictures)")
    with pytest.raises(UserError, match="no weights that can be trained"):
        train("mine.py:build", n=8)


def test_streaming_in_windows_gives_the_same_weights(photos, monkeypatch):
    whole = weights(train("birdlotfi", photos, tag="whole", epochs=2, batch_size=8))
    monkeypatch.setattr(batches, "_WINDOW_BYTES", 1)
    assert weights(train("birdlotfi", photos, tag="windows", epochs=2, batch_size=8)) == whole


def test_no_checkpoint_is_replaced_or_hidden_by_accident():
    name = train("npr", n=8, epochs=1)
    first = weights(name)
    assert name == train("npr", n=8, epochs=1) == "npr.starter-mine"
    with pytest.raises(UserError, match="--overwrite"):
        train("npr", n=8, epochs=2)
    assert weights(name) == first
    assert weights(train("npr", n=8, epochs=2, overwrite=True)) != first


def test_broken_training_images_are_named_or_skipped(photos):
    write(f"{photos}/fake/empty.png", b"")
    with pytest.raises(UserError, match=r"fake/empty.png"):
        train("birdlotfi", photos, epochs=1)
    assert weights(train("birdlotfi", photos, epochs=1, skip_broken=True))


def test_weights_that_are_copied_alone_are_still_not_tested_on_their_training_images(photos):
    name = train("birdlotfi", photos, epochs=1)
    expected = evaluate(name, dataset=photos, attacks="clean")
    copy = write("elsewhere/copy.safetensors", weights(name))
    found = evaluate("birdlotfi", dataset=photos, checkpoint=copy, attacks="clean", results="other")
    assert (found.n, found.run.preprocess) == (12, "centre crop 16")
    assert [(r.image_id, r.score) for r in found.rows] == [
        (r.image_id, r.score) for r in expected.rows
    ]


def test_a_checkpoint_of_version_0_2_opens_and_counts_as_trained(caplog):
    """It has its training images in a file beside it."""
    shutil.copytree(Path(__file__).parent / "data" / "checkpoint-0.2", files.cache() / "models")
    for i in range(20):
        write(f"tiny/{('real', 'fake')[i % 2]}/{i}.png", picture(i, i % 2, 10))
    result = evaluate("birdlotfi", dataset="tiny", attacks="clean")
    assert (result.n, result.left_out) == (4, {"birdlotfi.tiny was trained on": 16})
    assert train("birdlotfi", "tiny", epochs=1) == "birdlotfi.tiny"
    assert "already trained" in caplog.text
