"""Weights and images from a pinned source on loopback, and the runs that they let rank."""

import hashlib
import runpy
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tomli_w
import torch

from aigibench import UserError, evaluate, files, github, load_model, names
from aigibench.data import catalog, order
from aigibench.data.dataset import Dataset
from aigibench.entries import cards, zoo
from aigibench.entries.entry import Entry
from aigibench.hub import Unreachable
from aigibench.results.store import Store
from aigibench.submission import records
from toys import BRIGHTNESS, Brightness, picture, write, zip_bytes

COMMIT = "c" * 40
WEIGHTS = (files.ZOO / "weights/npr.starter.safetensors").read_bytes()
ARCHIVE = f"served/a/b/archive/{COMMIT}.zip"
check_sources = runpy.run_path(str(Path(__file__).parents[1] / "scripts/check_sources.py"))


@pytest.fixture
def served(monkeypatch):
    """The folder `served` stands in for GitHub."""
    handler = partial(SimpleHTTPRequestHandler, directory=Path("served").absolute())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setattr(github, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield
        server.shutdown()


def write_card(**changes):
    weights = {"github": "a/b", "revision": COMMIT, "file": "in/w.safetensors"}
    weights |= {"sha256": hashlib.sha256(WEIGHTS).hexdigest()} | changes
    card = {"source": "", "licence": "", "training_data": "", "weights": weights}
    write(files.cache() / "models/npr.remote.toml", tomli_w.dumps(card))


def downloaded():
    found = (files.cache() / "downloads").rglob("*")
    return [path for path in found if path.is_file() and path.suffix != ".lock"]


def test_a_cards_file_is_checked_and_downloaded_once(served):
    write_card()
    with pytest.raises(Unreachable, match=r"(?s)GitHub: .*404.*AIGIBENCH_DATA.*--checkpoint"):
        load_model("npr.remote")
    for bad in (b"<html>", WEIGHTS[:1000], WEIGHTS[:-1] + b"!"):
        file = write(f"served/a/b/raw/{COMMIT}/in/w.safetensors", bad)
        with pytest.raises(UserError, match="arrived damaged"):
            load_model("npr.remote")
        assert not downloaded()
    file.write_bytes(WEIGHTS)
    load_model("npr.remote")
    downloaded()[0].write_bytes(b"spoilt in the cache")
    load_model("npr.remote")
    file.unlink()
    x = torch.rand(2, 3, 32, 32)
    assert torch.equal(load_model("npr.remote")(x), load_model("npr.starter")(x))


@pytest.mark.parametrize("place", ["mine", "mine/weights"])
def test_a_local_copy_is_used_only_with_the_cards_hash(served, monkeypatch, place):
    write_card()
    monkeypatch.setenv("AIGIBENCH_DATA", "mine")
    copy = write(f"{place}/w.safetensors", WEIGHTS[:-1] + b"!")
    with pytest.raises(Unreachable):
        load_model("npr.remote")
    copy.write_bytes(WEIGHTS)
    assert load_model("npr.remote").name == "npr.remote"


@pytest.mark.parametrize("change", [{"revision": "main"}, {"sha256": "abc"}, {"github": "b"}])
def test_a_card_must_pin_its_file(served, change):
    write_card(**change)
    with pytest.raises(UserError, match=r"npr.remote.toml: weights"):
        load_model("npr.remote")


def pictures(first, n):
    numbers = range(first, first + n)
    return {f"{('0_real', '1_fake')[i % 2]}/{i}.png": picture(i, i % 2, 32) for i in numbers}


def listed_sha256(members):
    lines = (f"{hashlib.sha256(members[n]).hexdigest()}  {n}\n" for n in sorted(members))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


@pytest.fixture
def pinned(served, monkeypatch):
    """Gives a named dataset small images, served as its own are, and pins those."""
    real = catalog.spec

    def pin(name, contents, **changes):
        spec, members = real(name).model_copy(update=changes), {"top/README.md": b"text"}
        spec.github.repo, spec.github.revision = "a/b", COMMIT
        for folder, images in zip(spec.github.folders, contents, strict=True):
            folder.sha256 = listed_sha256(images)
            for i, (file, content) in enumerate(images.items()):
                members[f"top/{folder.paths[i % len(folder.paths)]}/{file}"] = content
                write(f"local/{folder.name}/{file}", content)
        write(ARCHIVE, zip_bytes(members | {"top/other/0_real/x.png": picture(999, 0)}))
        monkeypatch.setattr(catalog, "spec", lambda n: spec if n == name else real(n))
        with monkeypatch.context() as local:
            local.setenv("AIGIBENCH_DATA", "local")
            source = Dataset(name)
            spec.digest = order.digest(source.test)
            spec.validation_digest = order.digest(source.for_calibration())
        return members

    return pin


def test_a_small_dataset_downloads_once_and_ranks_on_all_its_test_images(pinned, monkeypatch):
    pinned("progan-mini", [pictures(0, 8), pictures(20, 4)], test_size=8)
    settings = {"dataset": "progan-mini", "attacks": "clean"}
    result = evaluate(BRIGHTNESS, "trim", **settings)
    assert (result.n, result.run.official_n, len(downloaded())) == (8, 8, 12)
    faults = records.faults(Store(files.RESULTS, result.run_id))
    assert len(faults) == 1 and "not in the zoo" in faults[0]
    Path(ARCHIVE).unlink()
    assert evaluate(BRIGHTNESS, "trim", **settings).run_id == result.run_id
    monkeypatch.setenv("AIGIBENCH_DATA", "local")
    assert evaluate(BRIGHTNESS, "trim", **settings).run_id == result.run_id
    write("local/progan-sample-val/0_real/20.png", picture(77, 0, 32))
    assert evaluate(BRIGHTNESS, "trim", **settings).run.official_n is None
    assert evaluate(BRIGHTNESS, **settings).run.official_n == 8


def test_a_bad_archive_is_refused_and_the_scheduled_check_says_so(pinned, capsys):
    members = pinned("progan-mini", [pictures(0, 8), pictures(20, 4)])
    changed = members | {"top/dataset/train/0_real/0.png": picture(77, 0, 32)}
    for bad in (b"<html>", zip_bytes(members)[:500], zip_bytes(changed)):
        write(ARCHIVE, bad)
        assert check_sources["main"](["progan-mini"]) == 1
        assert "FAILED  progan-mini: a/b arrived damaged" in capsys.readouterr().out
        assert not downloaded()
    write(ARCHIVE, zip_bytes(members))
    assert check_sources["main"](["progan-mini"]) == 0
    catalog.spec("progan-mini").digest = "other"
    assert check_sources["main"](["progan-mini"]) == 1


def test_the_scheduled_check_covers_cards_backbones_and_datasets():
    expected = {"lfm.progan", "cnnspot.progan", "chs20/fare2-clip", "timm/resnet50.a1_in1k"}
    expected |= names.available("dataset").keys() - {"starter"}
    assert expected <= check_sources["checks"]().keys()


def test_a_source_without_splits_is_cut_and_kept_at_its_own_size(pinned):
    pinned("began", [pictures(0, 20)], test_size=8, cut_validation=4, image_size=32)
    source = Dataset("began")
    splits = [table["id"].to_pylist() for table in (source.test, *source.for_training())]
    assert list(map(len, splits)) == [8, 8, 4] and len(set().union(*splits)) == 20
    assert source.for_calibration()["id"].to_pylist() == splits[2]

    detector = zoo.build("npr", cards.read(names.find("checkpoint", "npr.progan")), "npr")
    run = evaluate(detector, dataset="began", attacks="clean").run
    assert (run.preprocess, run.official_n) == ("own size", 8)
    assert str(detector.preprocess) == "resize to 256x256"
    assert evaluate(detector, dataset="began", attacks="clean", crop=16).run.official_n is None
    for name, content in pictures(0, 12).items():
        write(f"few/{name}", content)
    with pytest.raises(UserError, match="has 12 images"):
        evaluate(detector, dataset="began", data="few")


def test_a_network_of_one_size_scales_own_size_images_inside(small_clip):
    detector = zoo.build("univfd", cards.read(names.find("checkpoint", "univfd.progan")), "univfd")
    entry = Entry(detector, dataset=Dataset("began"))
    assert str(entry.preprocess) == "scaled to 224 inside the model"
    assert entry.detector(torch.rand(2, 3, 128, 128)).shape == (2,)


@pytest.mark.parametrize("dataset", ["progan", "genimage", "sd14"])
def test_a_large_dataset_ranks_from_its_pinned_zip_alone(hub, dataset):
    source, members = catalog.spec(dataset).hub["test"], pictures(0, 8)
    hub.repos[f"datasets/{source.repo}"] = {source.files[0]: zip_bytes(members)}
    settings = {"dataset": dataset, "attacks": "clean"}
    for defense in ("none", "trim-entropy"):
        assert evaluate(Brightness(), defense, **settings).run.official_n == 1000
    assert check_sources["main"]([dataset]) == 0
    copy = write("copy.zip", zip_bytes(pictures(2, 8)))
    assert evaluate(Brightness(), data=copy, **settings).run.official_n is None


@pytest.mark.parametrize(
    ("name", "folder", "sizes"),
    [("began", "began", (1000, 400)), ("progan-mini", "progan-sample", (160, 40))],
)
def test_the_real_images_have_the_pinned_hashes(shared, served, monkeypatch, name, folder, sizes):
    root = shared(folder).parent
    for each in catalog.spec(name).github.folders:
        images = {
            f"{p.parent.name}/{p.name}": p.read_bytes() for p in root.glob(f"{each.name}/*/*")
        }
        assert listed_sha256(images) == each.sha256
    monkeypatch.setenv("AIGIBENCH_DATA", str(root))
    assert (len(Dataset(name).test), len(Dataset(name).for_calibration())) == sizes
    assert check_sources["main"]([name]) == 0
