"""What is to be trained: a detector of the zoo, or any other model."""

from pathlib import Path
from typing import Any, NamedTuple

from aigibench import files, names
from aigibench.adapter.classes import FakeClass
from aigibench.data.decode import Preprocess
from aigibench.entries import cards, checkpoints, factories, zoo
from aigibench.entries.detector import Detector
from aigibench.entries.models import in_zoo, load_model
from aigibench.errors import UserError, validated


class InitialModel(NamedTuple):
    detector: Detector
    blueprint: cards.Blueprint
    recipe: dict[str, Any]  # settings that differ from the defaults
    start: str  # where its first weights come from
    stem: str  # of its checkpoint's name
    folder: Path


def prepare(
    model: str, defense: str, crop: int, scratch: bool, fake_class: FakeClass
) -> InitialModel:
    if not in_zoo(model):
        detector = load_model(model, fake_class=fake_class)
        if not any(parameter.requires_grad for parameter in detector.parameters()):
            raise UserError(
                f"{detector.name} has no weights that can be trained. "
                "Training needs a PyTorch module whose parameters require a gradient."
            )
        zoo.backbone_of(defense, "")
        rule = detector.preprocess
        if rule == Preprocess():
            rule = validated(Preprocess, {"crop": crop}, "--crop")
        elif not rule.crop and isinstance(rule.resize, tuple):
            rule = rule.model_copy(update={"crop": min(rule.resize)})
        stem, folder = names.as_tag(detector.name), files.cache() / "weights"
        recipe = {"lr": 1e-4} if not factories.is_file(model) else {}
        return InitialModel(
            detector, cards.Blueprint(preprocess=rule), recipe, detector.name, stem, folder
        )

    module = factories.zoo_module("detector", model)
    blueprint = cards.blueprint(module, crop)
    blueprint.backbone = zoo.backbone_of(defense, model)
    detector, start = zoo.build(model, blueprint, model), "scratch"
    if hasattr(module, "START") and not scratch:
        weights, own = cards.Weights(**module.START), detector.network.state_dict()
        state = checkpoints.fetch(weights, way_out="Or pass --scratch to train without it.").state
        without_head = {
            key: tensor for key, tensor in state.items() if tensor.shape == own[key].shape
        }
        detector.network.load_state_dict(without_head, strict=False)
        start = str(weights.repo)
    recipe = getattr(module, "RECIPE", {})
    return InitialModel(detector, blueprint, recipe, start, model, files.cache() / "models")
