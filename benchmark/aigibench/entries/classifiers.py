"""`hf:OWNER/REPO`: image classifiers of transformers and timm, as detectors."""

import json
import re
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.v2 import functional as transforms

from aigibench import hub
from aigibench.data.decode import Preprocess
from aigibench.data.names import FAKE, REAL, label_of
from aigibench.data.selection import as_tensor
from aigibench.entries import zoo
from aigibench.entries.detector import Detector
from aigibench.errors import UserError, blaming, imported, validated
from aigibench_zoo.layers import Normalize


class Classifier(nn.Module):
    """The log odds of the fake classes. Tensors of another size are resized, with gradients."""

    def __init__(
        self, classifier: nn.Module, rule: Preprocess, normalize: Normalize, fake: list[bool]
    ) -> None:
        super().__init__()
        self.classifier, self.normalize, self.fake = classifier, normalize, fake
        self.resize = [rule.resize] if isinstance(rule.resize, int) else list(rule.resize or ())
        self.size = [rule.crop] * 2 if rule.crop else self.resize
        self.mode = transforms.InterpolationMode(
            "bicubic" if rule.resample != "bilinear" else "bilinear"
        )

    def prepare(self, x: Tensor) -> Tensor:
        if list(x.shape[2:]) != self.size:
            x = transforms.resize(x, self.resize, self.mode).clamp(0, 1) if self.resize else x
            x = transforms.center_crop(x, self.size) if len(self.size) == 2 else x
        return self.normalize(x)

    def forward(self, x: Tensor) -> Tensor:
        output = self.classifier(self.prepare(x))
        logits = getattr(output, "logits", output).float()
        if len(self.fake) == 1:
            return logits[:, 0] if self.fake[0] else -logits[:, 0]
        fake = torch.tensor(self.fake, device=logits.device)
        return logits[:, fake].logsumexp(1) - logits[:, ~fake].logsumexp(1)


def fake_classes(labels: list[str], choice: str | None, repo: str) -> list[bool]:
    """Which outputs mean fake. A lone output is the logit of class 1, or of the class it names."""
    shown = ", ".join(f"{i}={label}" for i, label in enumerate(labels[:6])) + ", ..." * (
        len(labels) > 6
    )
    if choice is None:
        meanings = [label_of(label) for label in labels]
        if None not in meanings and (len(labels) == 1 or {REAL, FAKE} == set(meanings)):
            return [meaning == FAKE for meaning in meanings]
        lone = " For its one logit, give 1 if positive means fake and 0 if not." * (
            len(labels) == 1
        )
        raise UserError(
            f"The labels of {repo} ({shown}) do not say which class is fake. "
            f"Name it with --fake-class.{lone}"
        )
    if len(labels) == 1 and choice in ("0", "1"):
        return [choice == "1"]
    chosen = [label.casefold() == choice.casefold() for label in labels]
    chosen = chosen if any(chosen) else [str(i) == choice for i in range(len(labels))]
    if not any(chosen):
        raise UserError(f"{repo} has no class {choice!r}. Its classes are {shown}.")
    return chosen


def _from_timm(
    repo: str, revision: str | None
) -> tuple[nn.Module, Preprocess, Normalize, list[str]]:
    import timm

    model: Any = timm.create_model(
        f"hf-hub:{repo}" + f"@{revision}" * bool(revision), pretrained=True
    )
    config = timm.data.resolve_data_config({}, model=model)
    _, height, width = config["input_size"]
    if height != width or config["crop_mode"] not in ("center", "squash"):
        raise UserError(f"The input rule of {repo} is not supported. Wrap it as FILE.py:FACTORY.")
    side = int(height / config["crop_pct"])
    resize = side if config["crop_mode"] == "center" else (side, side)
    rule = {"resize": resize, "resample": config["interpolation"], "crop": height}
    labels = model.pretrained_cfg.get("label_names") or range(model.num_classes)
    normalize = Normalize(config["mean"], config["std"])
    return model, validated(Preprocess, rule, repo), normalize, list(map(str, labels))


def _from_transformers(
    repo: str, revision: str | None
) -> tuple[nn.Module, Preprocess, Normalize, list[str]]:
    library = imported("transformers")
    library.utils.logging.disable_progress_bar()
    options = {"revision": revision or "main", "trust_remote_code": False}
    processor = library.AutoImageProcessor.from_pretrained(repo, **options)
    model, report = library.AutoModelForImageClassification.from_pretrained(
        repo, output_loading_info=True, **options
    )
    if absent := sorted(report["missing_keys"]):
        raise UserError(f"{repo} is not a trained classifier: it lacks {', '.join(absent[:3])}.")

    settings = processor.to_dict()
    size = settings.get("size") or {}
    resize = size.get("shortest_edge") or (size.get("height"), size.get("width"))
    rule: dict[str, Any] = {"resize": resize if settings.get("do_resize") else None}
    rule["resample"] = Image.Resampling(settings.get("resample", 2)).name.lower()
    if settings.get("do_center_crop"):
        rule["crop"] = settings["crop_size"]["height"]
    elif settings.get("crop_pct") and isinstance(resize, int):  # ConvNeXt's and ResNet's rule
        cropped = {"resize": int(resize / settings["crop_pct"]), "crop": resize}
        rule |= cropped if resize < 384 else {"resize": (resize, resize)}
    gain = 255 * (settings["rescale_factor"] if settings.get("do_rescale") else 1)
    keys = ("image_mean", "image_std")
    mean, std = (settings[key] for key in keys) if settings.get("do_normalize") else (0, 1)
    normalize = Normalize(*(tuple((np.broadcast_to(v, 3) / gain).tolist()) for v in (mean, std)))
    preprocess = validated(Preprocess, rule, repo)

    # Processors have rules of their own, so compare with the real one.
    coarse = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    sample = Image.fromarray(coarse).resize((768, 512), Image.Resampling.BICUBIC)
    ours = normalize(as_tensor([preprocess(sample)]))
    theirs = processor(sample, return_tensors="pt")["pixel_values"]
    if ours.shape != theirs.shape or ((ours - theirs) * normalize.std).abs().mean() > 2 / 255:
        raise UserError(f"The input rule of {repo} is not supported. Wrap it as FILE.py:FACTORY.")
    labels = model.config.id2label
    return model.float(), preprocess, normalize, [labels[i] for i in range(len(labels))]


def load(name: str, fake_class: str | None) -> Detector:
    match = re.fullmatch(r"hf:([\w.-]+/[\w.-]+)(?:@(.+))?", name)
    if not match:
        raise UserError(f"A Hub model is hf:OWNER/REPO or hf:OWNER/REPO@REVISION, not {name!r}.")
    repo, revision = match.groups()
    config = hub.download(
        repo,
        "config.json",
        revision=revision,
        load=lambda path: json.loads(path.read_bytes()),
        way_out=hub.IF_PRIVATE,
        refresh=True,
    )
    if config.get("library_name") == "aigibench":
        return zoo.load_pushed(repo, revision, name)
    with blaming(f"Cannot load {repo} as a classifier"):
        loader = _from_transformers if "model_type" in config else _from_timm
        model, rule, normalize, labels = loader(repo, revision)
    network = Classifier(model, rule, normalize, fake_classes(labels, fake_class, repo))
    return Detector(network, name + f" (fake={fake_class})" * (fake_class is not None), rule)
