"""These download from the real Hub. Leave them out with `pytest -m "not download"`."""

import json
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image

from aigibench import detect
from toys import encoded, noise, write

pytestmark = pytest.mark.download


def test_a_real_classifier_from_the_hub_matches_its_library():
    repo, image = "timm/resnet18.a1_in1k", Image.fromarray(noise(0, 300, 400))
    model = timm.create_model(f"hf-hub:{repo}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
    probability = model(transform(image)[None]).double().softmax(1)[0, 7]
    (answer,) = detect(write("x.png", encoded(image)), f"hf:{repo}", fake_class=7)
    assert answer["logit"] == pytest.approx(torch.logit(probability).item(), abs=1e-4)


def test_univfd_matches_the_authors_logits(cli, shared):
    reference = json.loads((Path(__file__).parent / "data/univfd_progan.json").read_text())
    chosen = list(reference)[::27]
    paths = [shared("progan-sample") / name for name in chosen]
    answers = cli(
        "detect --json --model univfd --checkpoint", shared("univfd/fc_weights.pth"), *paths
    ).json
    assert [a["logit"] for a in answers] == pytest.approx([reference[n] for n in chosen], abs=0.01)
