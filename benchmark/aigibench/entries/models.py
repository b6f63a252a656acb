"""`load_model`: from any kind of model name to a detector."""

from pathlib import Path

import torch
from torch import nn

from aigibench import files, names
from aigibench.adapter import black_box, classes
from aigibench.adapter.module import unwrapped
from aigibench.data.decode import Preprocess
from aigibench.entries import cards, checkpoints, factories, zoo
from aigibench.entries.detector import Detector
from aigibench.errors import UserError, blaming
from aigibench.randomness import seeded
from aigibench.results.origin import Origin


def _is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx")


def in_zoo(name: str) -> bool:
    """As opposed to a file, a folder or a repository. A name of the zoo wins over a folder's."""
    if name.startswith("hf:") or factories.is_file(name) or _is_onnx(name):
        return False
    is_named = name.partition(".")[0] in names.available("detector") and "/" not in name
    return is_named or not Path(name).expanduser().exists()


def as_detector(module: object, name: str) -> Detector:
    if not isinstance(network := unwrapped(module), nn.Module):
        if not callable(module) or isinstance(module, type):
            raise UserError(
                f"{name} must return an nn.Module or a function, not {type(module).__name__}."
            )
        network = black_box.Function(module, name)
    return Detector(network, name)


def choose_fake_class(detector: Detector, choice: classes.FakeClass) -> None:
    if (text := classes.as_text(choice)) is not None:
        detector.fake_class, detector.name = text, f"{detector.name} (fake={text})"
    if detector.needs_labels:  # the number of its outputs is known, so a mistake shows at once
        detector.mask(len(detector.labels))


def _from_elsewhere(name: str) -> Detector:
    if factories.is_file(name):
        factory, namespace = factories.from_file(name)
        with blaming(f"{name} failed"), namespace:
            detector = as_detector(factory(), factories.display_name(name))
        detector.namespace = namespace
        return detector
    if _is_onnx(name):
        graph = black_box.Onnx(Path(name).expanduser(), factories.display_name(name))
        return Detector(graph, graph.name, Preprocess(resize=graph.size))
    if Path(name).expanduser().is_file():
        raise UserError(
            f"{name} is a file. Give weights as --checkpoint beside the --model that they belong "
            "to, or load the file in a function of your own and give --model FILE.py:FACTORY."
        )
    from aigibench.entries import classifiers

    detector = classifiers.load(name)
    kind = "download" if name.startswith("hf:") else "private"
    detector.origin = detector.origin._replace(weights=kind)
    return detector


def load_model(
    name: str,
    dataset: str | None = None,
    *,
    checkpoint: str | Path | None = None,
    fake_class: classes.FakeClass = None,
    defense: str = "",
) -> Detector:
    """Load `NAME`, `NAME.TAG`, `hf:OWNER/REPO`, `FOLDER`, `FILE.onnx` or `FILE.py:FACTORY`.

    A bare `NAME` gets the weights trained on `dataset`, or else the published ones. `checkpoint`
    replaces the weights. `fake_class` gives the names or numbers of the fake classes, if the
    model's labels do not say. `defense` is a training-time defense, whose weights are then wanted.
    """
    weights = None if checkpoint is None else Path(checkpoint).expanduser()
    # Seeded, so that weights which no file sets are the same in every run.
    with seeded(0), torch.inference_mode(False):
        detector = zoo.load(name, dataset, weights, defense) if in_zoo(name) else None
        if detector is None:
            detector = _from_elsewhere(name)
            if defense and not weights and not cards.names_defense(detector.defense, defense):
                raise UserError(
                    f"{defense} needs weights of its own. Train them with `aigibench train --model "
                    f"{name} --dataset {dataset} --defense {defense}`, and pass them with "
                    "--checkpoint."
                )
            if weights:
                zoo.give(detector, checkpoints.read(weights), weights)
                detector.origin = Origin({}, "private")
                detector.name += f" ({files.readable(weights.name)})"
    choose_fake_class(detector, fake_class)
    return detector.eval()
