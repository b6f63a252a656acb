"""Image classifiers of transformers and timm, on the Hub or in a folder, as detectors."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.v2 import functional as transforms

from aigibench import hub
from aigibench.data.decode import Preprocess
from aigibench.data.selection import as_tensor
from aigibench.entries import factories, zoo
from aigibench.entries.detector import Detector
from aigibench.errors import UserError, blaming, imported, validated
from aigibench.progress import without_bars
from aigibench_zoo.layers import Normalize


class Classifier(nn.Module):
    """Tensors of another size are resized, with gradients."""

    def __init__(self, classifier: nn.Module, rule: Preprocess, normalize: Normalize) -> None:
        super().__init__()
        self.classifier, self.normalize = classifier, normalize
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

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.prepare(x))


def _from_timm(
    repo: str, revision: str | None
) -> tuple[nn.Module, Preprocess, Normalize, list[str]]:
    import timm

    source = f"local-dir:{repo}" if Path(repo).is_absolute() else f"hf-hub:{repo}"
    model: Any = timm.create_model(source + f"@{revision}" * bool(revision), pretrained=True)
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
    options = {"revision": revision or "main", "trust_remote_code": False}
    with without_bars(library):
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


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def load(name: str) -> Detector:
    """`hf:OWNER/REPO[@REVISION]`, or a folder with the same files."""
    if not name.startswith("hf:"):
        repo, revision = str(Path(name).expanduser().resolve()), None
        with blaming(f"{name} is no folder of a transformers or timm model"):
            config = _read_json(Path(repo, "config.json"))
    elif match := re.fullmatch(r"hf:([\w.-]+/[\w.-]+)(?:@(.+))?", name):
        repo, revision = match.groups()
        options: dict[str, Any] = {"revision": revision, "way_out": hub.IF_PRIVATE, "refresh": True}
        config = hub.download(repo, "config.json", load=_read_json, **options)
    else:
        raise UserError(f"A Hub model is hf:OWNER/REPO or hf:OWNER/REPO@REVISION, not {name!r}.")
    if config.get("library_name") == "aigibench":
        return zoo.load_pushed(repo, revision, factories.display_name(name))
    with blaming(f"Cannot load {repo} as a classifier"):
        loader = _from_transformers if "model_type" in config else _from_timm
        model, rule, normalize, labels = loader(repo, revision)
    detector = Detector(Classifier(model, rule, normalize), factories.display_name(name), rule)
    detector.labels, detector.needs_labels, detector.is_classifier = labels, True, True
    detector.version = config.get("model_type") or config["architecture"]
    return detector
