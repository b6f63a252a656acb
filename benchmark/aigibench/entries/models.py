"""`load_model`: from any kind of model name to a detector."""

from pathlib import Path

from torch import nn

from aigibench.entries import cards, checkpoints, factories, zoo
from aigibench.entries.detector import Detector
from aigibench.errors import UserError, blaming
from aigibench.randomness import seeded
from aigibench.results.origin import Origin


def load_model(
    name: str,
    dataset: str | None = None,
    *,
    checkpoint: str | Path | None = None,
    fake_class: str | int | None = None,
    defense: str = "",
) -> Detector:
    """Load `NAME`, `NAME.TAG`, `hf:OWNER/REPO` or `FILE.py:FACTORY`, in eval mode on the CPU.

    A bare `NAME` gets the weights trained on `dataset`. `checkpoint` replaces the weights.
    `fake_class` is the name or number of a Hub classifier's fake class, if its labels do not say.
    `defense` is a training-time defense, whose weights are then wanted.
    """
    weights = None if checkpoint is None else Path(checkpoint).expanduser()
    if fake_class is not None and not name.startswith("hf:"):
        raise UserError(
            "--fake-class is for hf: models. Other models give fake as their last logit."
        )
    with seeded(0):  # so that weights which no file sets are the same in every run
        if name.startswith("hf:"):
            from aigibench.entries import classifiers

            detector = classifiers.load(name, None if fake_class is None else str(fake_class))
            detector.origin = detector.origin._replace(weights="download")
        elif factories.is_file(name):
            with blaming(f"{name} failed"):
                network = factories.from_file(name)()
            if not isinstance(network, nn.Module):
                raise UserError(f"{name} must return an nn.Module, not {type(network).__name__}.")
            detector = Detector(network, factories.display_name(name))
        else:
            return zoo.load(name, dataset, weights, defense).eval()
    if defense and not weights and not cards.names_defense(detector.defense, defense):
        raise UserError(
            f"{defense} needs weights of its own. Train them with `aigibench train --model {name} "
            f"--dataset {dataset} --defense {defense}`, and pass them with --checkpoint."
        )
    if weights:
        checkpoints.load(detector.weighted, checkpoints.read(weights), weights)
        detector.training_ids = weights.with_suffix(".ids")
        detector.origin = Origin({}, "private")
        detector.name += f" ({weights.name})"
    return detector.eval()
