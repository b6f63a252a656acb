"""Build a detector of the zoo, and give it the weights of a card or of a file."""

import logging
from pathlib import Path

from aigibench import files, hub, names
from aigibench.data import catalog
from aigibench.entries import cards, checkpoints, factories
from aigibench.entries.detector import Detector
from aigibench.errors import UserError, blaming, read_toml, unknown

log = logging.getLogger(__name__)


def build(architecture: str, blueprint: cards.Blueprint, name: str) -> Detector:
    """Untrained, but for its frozen backbone."""
    module = factories.zoo_module("detector", architecture)
    arguments: dict[str, object] = dict(blueprint.arguments)
    if hasattr(module, "BACKBONE"):
        backbone = blueprint.backbone or cards.Weights(**module.BACKBONE)
        arguments["backbone"] = checkpoints.fetch(backbone).state
    with blaming(f"Cannot build {architecture}"):
        detector = Detector(module.build(**arguments), name, blueprint.preprocess, architecture)
    detector.version = factories.versioned("detector", architecture)
    detector.blueprint = blueprint.blueprint()
    return detector


def fixed_side(detector: Detector) -> int | None:
    """The only side that a network of the zoo takes, if it takes no other."""
    if not detector.blueprint:
        return None
    module, rule = factories.zoo_module("detector", detector.architecture), detector.preprocess
    fixed = hasattr(module, "INPUT_SIZE") or "size" in detector.blueprint.arguments
    return (rule.scale_to or rule.crop) if fixed else None


def give(detector: Detector, checkpoint: checkpoints.Checkpoint, where: object) -> Detector:
    """Load the weights, and what their file says about them."""
    checkpoints.load(detector.weighted, checkpoint.state, where)
    detector.labels = checkpoint.labels or detector.labels
    detector.trained_on = checkpoint.record.trained_on if checkpoint.record else None
    return detector


def backbone_of(defense: str, architecture: str) -> cards.Weights | None:
    """The frozen encoder that a training-time defense puts in the place of the detector's."""
    if not defense or not hasattr(module := factories.zoo_module("defense", defense), "BACKBONE"):
        return None
    if not architecture or not hasattr(factories.zoo_module("detector", architecture), "BACKBONE"):
        raise UserError(f"{defense} replaces a CLIP encoder, so it needs --model univfd or rine.")
    return cards.Weights(**module.BACKBONE)


def load(model: str, dataset: str | None, checkpoint: Path | None, defense: str = "") -> Detector:
    """With `defense`, the weights must come from that training-time defense."""
    architecture, _, tag = model.partition(".")
    if architecture not in names.available("detector"):
        raise unknown(
            "model", model, [*names.available("detector"), *names.available("checkpoint")]
        )
    known = cards.of(architecture)
    spec = catalog.spec(dataset) if dataset in names.available("dataset") else catalog.Spec()
    size = spec.image_size if spec.thumbnails else None
    beside = checkpoint.with_suffix(".toml") if checkpoint else None

    path: Path | None
    if defense and not checkpoint:
        tags = [tag, f"{tag}-{defense}"] if tag else [f"{names.as_tag(dataset or '')}-{defense}"]
        tags += [] if tag else [f"{tags[0]}-mine"]
        paths = (known[name] for t in tags if (name := f"{architecture}.{t}") in known)
        path = next((p for p in paths if cards.names_defense(cards.read(p).defense, defense)), None)
    elif tag:
        path = names.find("checkpoint", model)
    elif beside and beside.is_file() and "weights" in read_toml(beside):
        path = beside
    elif (path := known.get(f"{model}.{names.as_tag(dataset or '')}")) is None and not size:
        path = cards.default(architecture)  # for full-size images, so never for thumbnails

    if checkpoint:
        found = checkpoints.read(checkpoint)
        module = factories.zoo_module("detector", architecture)
        blueprint = cards.read(path) if path else cards.blueprint(module, size)
        if found.record and found.record.blueprint and not tag:
            blueprint = found.record.blueprint
        blueprint.backbone = backbone_of(defense, architecture) or blueprint.backbone
        if not tag:
            log.warning("Input rule for %s: %s.", checkpoint.name, blueprint.preprocess)
        name = f"{model} ({files.readable(checkpoint.name)})"
        return give(build(architecture, blueprint, name), found, checkpoint.name)
    if not path:
        raise cards.missing(architecture, dataset, defense)
    card = cards.read(path)
    if card.notice and path.stem.removesuffix(f"-{card.defense}") != f"{architecture}.{dataset}":
        log.warning("Using %s. %s", path.stem, card.notice)
    found = checkpoints.fetch(card.weights, path.parent, "Or pass the file with --checkpoint.")
    detector = build(architecture, card, path.stem)
    detector.defense = card.defense
    detector.origin = card.origin(in_zoo=path.is_relative_to(files.ZOO))
    return give(detector, found, Path(card.weights.file).name)


def load_pushed(repo: str, revision: str | None, name: str) -> Detector:
    """From a repository that `aigibench push` wrote, or a copy of it in a folder.

    Its card only picks among the zoo's code.
    """
    if name.startswith("hf:"):
        card = hub.download(
            repo, cards.ON_HUB, revision=revision, load=cards.read, way_out=hub.IF_PRIVATE
        )
        card.weights.repo, card.weights.revision = repo, revision
    else:
        card = cards.read(Path(repo, cards.ON_HUB))
    if not card.detector:
        raise UserError(f"The {cards.ON_HUB} of {repo} names no detector.")
    found = checkpoints.fetch(card.weights, Path(repo), hub.IF_PRIVATE)
    detector = build(card.detector, card, name)
    detector.defense, detector.origin = card.defense, card.origin(in_zoo=False)
    return give(detector, found, name)
