"""Checks of a stored run against the code, weights and images that it names."""

from collections.abc import Iterator

from aigibench import names
from aigibench.columns import CLEAN
from aigibench.engine.executor import Executor
from aigibench.engine.identity import key_of
from aigibench.engine.prepare import Evaluation
from aigibench.entries import factories
from aigibench.results.identity import Identity
from aigibench.results.schema import Row, Run


def _versions(known: Identity) -> Iterator[tuple[str, str, int]]:
    for kind, text in (("detector", known.model), ("defense", known.defense)):
        name, _, version = text.partition("@")
        if version:
            yield kind, name, int(version)


def superseded(known: Identity) -> str | None:
    """What the zoo now has in a later version."""
    for kind, name, version in _versions(known):
        if int((now := factories.versioned(kind, name)).partition("@")[2]) > version:
            return f"it ran {name}@{version}, and the zoo has {now}"
    return None


def changed(known: Identity, part: str) -> str:
    for kind, name, version in _versions(known):
        if kind == part:
            return (
                f"Changed code: the answers of {name}@{version} have moved since the run. If that "
                f"is meant, set VERSION = {version + 1} in {names.find(kind, name).name}."
            )
    return f"Changed code: the answers of the {part} have moved since the run."


def before_running(run: Run, known: Identity, evaluation: Evaluation) -> Iterator[str]:
    if known.weights != evaluation.identity.weights:
        yield "Changed weights: they are not those of the run. Give new weights a new tag."
    elif run.images_hash != evaluation.run.images_hash:
        yield "Changed images: the dataset's images are not those of the run."
    else:
        keys = "model", "defense", "dataset", "protocol", "preprocess", "seed", "official_n"
        pairs = [(key, getattr(run, key), getattr(evaluation.run, key)) for key in keys]
        pairs += zip(("detector", "defense"), known, evaluation.identity, strict=False)
        hashes, inputs = (evaluation.run.model_hash, evaluation.run.defense_hash), evaluation.images
        key = key_of(*hashes, inputs, evaluation.entry, run.protocol_hash, run.seed)
        pairs.append(("key", known.key, key))
        yield from (
            f"Edited run: its {key} is {old!r}, not {new!r}."
            for key, old, new in pairs
            if old != new
        )


def running(known: Identity, rows: list[Row], executor: Executor) -> Iterator[str]:
    found = executor.identity.probes
    if executor.models.random and known.device != executor.identity.device:  # whose draws differ
        found = known.probes._replace(detector=found.detector)
    if part := known.probes.moved(found):
        yield changed(known, part)
    images = executor.images.entries
    for row in (row for row in rows if row.attack == CLEAN):
        if (row.image_id, row.label) != (images[row.position].id, images[row.position].label):
            yield f"Dropped images: position {row.position} is not the dataset's image there."
            break
