"""Downloads and uploads, through the real client, against a server on loopback."""

import hashlib
import json
import time
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import transformers
from huggingface_hub import constants
from PIL import Image

from aigibench import UserError, detect, evaluate, files, load_model, push, train
from aigibench.data import catalog
from toys import BRIGHTNESS, Brightness, encoded, noise, picture, table_bytes, write, zip_bytes

CIFAKE = "datasets/dragonintelligence/CIFAKE-image-dataset"


def cifake(first):
    labels = [i % 2 for i in range(8)]
    pictures = [picture(first + i, 1 - label, 32, "JPEG") for i, label in enumerate(labels)]
    return table_bytes(pictures, labels, ["FAKE", "REAL"])


def cached_files():
    return [
        path for path in Path(constants.HF_HUB_CACHE).glob("*--*/blobs/*") if path.stat().st_size
    ]


def test_cifake_downloads_once(hub):
    hub.repos[CIFAKE] = {
        f"data/{s}-00000-of-00001.parquet": cifake(i) for i, s in ((0, "test"), (6, "train"))
    }
    result = evaluate(Brightness(), dataset="cifake", attacks="clean")
    assert (result.n, result.accuracy, result.run.official_n) == (6, {"clean": 1}, None)
    hub.repos.clear()
    assert evaluate(Brightness(), dataset="cifake", attacks="clean").run_id == result.run_id


@pytest.mark.parametrize(
    ("dataset", "places", "generators"),
    [
        ("progan", ["progan/train/{}", "progan/sofa/{}"], {"progan"}),
        ("genimage", ["test/sdv4_imagenet/{}", "test/adm_imagenet/{}"], {"sd14", "adm"}),
        ("sd14", ["test/sdv4_imagenet/{}", "test/sdv5_imagenet/{}"], {"sd14"}),
    ],
)
def test_only_the_chosen_images_of_a_zip_are_fetched(hub, cli, dataset, places, generators):
    classes = ("0_real", "1_fake") if dataset == "progan" else ("nature", "ai")
    members = {
        f"{places[i // 2 % 2].format(classes[i % 2])}/{i}.png": picture(i, i % 2, 256)
        for i in range(120)
    }
    source, archive = catalog.spec(dataset).hub["test"], zip_bytes(members)
    hub.repos[f"datasets/{source.repo}"] = {source.files[0]: archive}
    command = f"eval --dataset {dataset} -n 16 --attacks clean --json --model"

    first = cli(command, BRIGHTNESS)
    assert first.json["accuracy"] == {"clean": 1}
    assert "Downloading 16 images (2." in first.err
    assert hub.sent < len(archive) / 3
    assert source.revision in hub.revisions
    hub.repos.clear()
    assert cli(command, BRIGHTNESS).json == first.json
    for name, content in members.items():
        write(Path("copy", name), content)
    local = evaluate(
        BRIGHTNESS, dataset=dataset, data="copy", n=16, attacks="clean", results="other"
    )
    assert local.run_id == first.json["run_id"]
    assert {row.generator for row in local.rows} == generators


@pytest.mark.parametrize("dataset", ["cifake", "progan"])
@pytest.mark.parametrize("fault", ["page", "half", "absent"])
def test_a_bad_dataset_download_is_named_and_a_retry_works(hub, dataset, fault):
    source = catalog.spec(dataset).hub["test"]
    repo, file = f"datasets/{source.repo}", source.files[0]
    pictures = {f"{('0_real', '1_fake')[i % 2]}/{i}.png": picture(i, i % 2) for i in range(4)}
    good = cifake(0) if dataset == "cifake" else zip_bytes(pictures)
    if fault != "absent":
        hub.repos[repo] = {
            file: b"<html>Sign in</html>" if fault == "page" else good[: len(good) // 2]
        }
    with pytest.raises(UserError, match=rf"(?s){file}.*--data PATH"):
        evaluate(Brightness(), dataset=dataset, attacks="clean")
    assert not cached_files()
    hub.repos[repo] = {file: good, "data/train-00000-of-00001.parquet": cifake(50)}
    assert evaluate(Brightness(), dataset=dataset, attacks="clean").accuracy == {"clean": 1}


def test_a_cards_download_is_pinned_and_checked(hub):
    weights = (files.ZOO / "weights/npr.starter.safetensors").read_bytes()
    card = 'source = ""\nlicence = ""\ntraining_data = ""\n'
    card += '[weights]\nrepo = "a/b"\nfile = "w.safetensors"\n'
    card += f'revision = "{"c" * 40}"\nsha256 = "{hashlib.sha256(weights).hexdigest()}"'
    write(files.cache() / "models/npr.remote.toml", card)
    for bad in (b"<html>", weights[:1000], weights[:-1] + b"!"):
        hub.repos["a/b"] = {"w.safetensors": bad}
        with pytest.raises(UserError, match=r"(?s)a/b/w.safetensors arrived damaged.*--checkpoint"):
            load_model("npr.remote")
        assert not cached_files()
    hub.repos["a/b"] = {"w.safetensors": weights}
    x = torch.rand(2, 3, 32, 32)
    assert torch.equal(load_model("npr.remote")(x), load_model("npr.starter")(x))
    assert hub.revisions == {"c" * 40}


def test_an_unreachable_hub_points_to_the_authors_file(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"(?s)sidbench/cnndetect/blur.*dropbox.*--checkpoint"):
        load_model("cnnspot")


def test_push_uploads_what_hf_then_loads(hub, cli):
    name = train("birdlotfi", epochs=1)
    finished = cli(f"push {name} me/detector --licence MIT")
    assert finished.code == 0, finished.err
    assert hub.private == {"me/detector": True}
    assert not any(
        str(files.cache()).encode() in content for content in hub.repos["me/detector"].values()
    )
    expected = evaluate(name, dry_run=True).run_id
    for model in (finished.out.split()[-1], "hf:me/detector"):
        assert evaluate(model, dry_run=True).run_id == expected

    push(train("birdlotfi", epochs=2, overwrite=True), "me/detector")
    assert (
        evaluate("hf:me/detector", dry_run=True).run_id
        == evaluate(name, dry_run=True).run_id
        != expected
    )
    push(name, "me/open", public=True)
    assert hub.private["me/open"] is False
    hub.repos["me/other"] = {"model.safetensors": b"precious"}
    with pytest.raises(UserError, match="holds another model"):
        push(name, "me/other")
    assert hub.repos["me/other"] == {"model.safetensors": b"precious"}


def serve_vit(hub, labels):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    config = transformers.ViTConfig(
        image_size=32,
        patch_size=8,
        id2label=dict(enumerate(labels)),
        initializer_range=0.3,
        **sizes,
    )
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    model.save_pretrained("vit")
    processor.save_pretrained("vit")
    hub.repos["me/vit"] = {path.name: path.read_bytes() for path in Path("vit").iterdir()}
    image = Image.fromarray(noise(0, 5, 7)).resize((70, 50), Image.Resampling.BICUBIC)
    return write("x.png", encoded(image)), model(**processor(image, return_tensors="pt")).logits[0]


@pytest.mark.parametrize(
    ("labels", "choice", "fake"),
    [
        (["artificial", "human"], None, 0),
        (["REAL", "FAKE"], None, 1),
        (["ai", "hum"], None, 0),
        (["LABEL_0", "LABEL_1"], "0", 0),
        (["painting", "not ai"], "Painting", 0),
    ],
)
def test_a_transformers_classifier_takes_its_fake_class_from_names(hub, labels, choice, fake):
    path, logits = serve_vit(hub, labels)
    (answer,) = detect(path, "hf:me/vit", fake_class=choice)
    expected = (logits[fake] - logits[1 - fake]).item()
    assert abs(expected) > 0.2
    assert answer["logit"] == pytest.approx(expected, abs=0.02)
    if choice:
        with pytest.raises(UserError, match="--fake-class"):
            load_model("hf:me/vit")


def test_a_classifier_passes_gradients_at_any_size_and_can_be_attacked(hub):
    serve_vit(hub, ["real", "fake"])
    x = torch.rand(2, 3, 50, 70, requires_grad=True)
    assert torch.autograd.grad(load_model("hf:me/vit")(x).sum(), x)[0].abs().sum() > 0
    result = evaluate("hf:me/vit", attacks="pgd", n=16)
    assert result.accuracy["pgd"] < result.accuracy["clean"]
    assert evaluate("hf:me/vit", dry_run=True).run_id == result.run_id


def test_a_timm_classifier_uses_its_own_input_rule(hub):
    model = timm.create_model("test_resnet", num_classes=2).eval()
    settings = {
        "input_size": [3, 40, 40],
        "crop_pct": 0.8,
        "interpolation": "bicubic",
        "mean": [0.1] * 3,
        "std": [0.01] * 3,
    }
    config = {
        "architecture": "test_resnet",
        "num_classes": 2,
        "label_names": ["fake", "real"],
        "pretrained_cfg": settings,
    }
    hub.repos["me/timm"] = {
        "config.json": json.dumps(config).encode(),
        "model.safetensors": safetensors.torch.save(model.state_dict()),
    }
    image = Image.fromarray(noise(0, 64, 90))
    fake, real = model(timm.data.create_transform(**settings)(image)[None])[0].tolist()
    for name, content in hub.repos["me/timm"].items():
        write(f"folder/{name}", content)
    for model in ("hf:me/timm", "folder"):
        (answer,) = detect(write("x.png", encoded(image)), model)
        assert answer["logit"] == pytest.approx(fake - real, rel=1e-4)


@pytest.mark.parametrize("dataset", ["cifake", "progan"])
def test_a_busy_hub_is_asked_again(hub, dataset, monkeypatch):
    source = catalog.spec(dataset).hub["test"]
    pictures = {f"{('0_real', '1_fake')[i % 2]}/{i}.png": picture(i, i % 2) for i in range(4)}
    content = cifake(0) if dataset == "cifake" else zip_bytes(pictures)
    hub.repos[f"datasets/{source.repo}"] = {
        source.files[0]: content,
        "data/train-00000-of-00001.parquet": cifake(50),
    }
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    hub.busy = [429, 503, 429]
    assert evaluate(Brightness(), dataset=dataset, attacks="clean").accuracy == {"clean": 1}
    assert not hub.busy


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        (["Artificial", "Real", "Deepfake"], ""),
        (["sdxl", "photo", "flux"], "--fake-class sdxl,flux"),
        (["sdxl", "photo", "flux"], "--fake-class 0 --fake-class Flux"),
    ],
)
def test_a_classifier_with_two_fake_classes_on_the_hub_or_in_a_folder(hub, cli, labels, flags):
    path, logits = serve_vit(hub, labels)
    expected = (logits[[0, 2]].logsumexp(0) - logits[1]).item()
    for model in ("hf:me/vit", "vit", Path("vit").resolve()):
        (answer,) = cli(f"detect --json {flags} --model", model, path).json
        assert answer["logit"] == pytest.approx(expected, abs=0.02)
