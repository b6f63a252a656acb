"""`check`: try a defense on a few bundled images, in seconds."""

from collections.abc import Iterator, Mapping
from tempfile import TemporaryDirectory
from typing import Any

import torch

from aigibench import names
from aigibench.engine.prepare import prepare
from aigibench.entries import defenses
from aigibench.errors import UserError, blaming
from aigibench.evaluation import evaluate
from aigibench.report.text import milliseconds
from aigibench.results.flags import EXPLANATIONS, OF_PREFIX

_IMAGES = 8


def check(defense: str, model: str, options: Mapping[str, Any]) -> Iterator[str]:
    """What was found, line by line. A fault raises `UserError`."""
    evaluation = prepare(model, n=_IMAGES)
    detector = evaluation.entry.detector
    if names.is_trained(defense):
        loss_of, images = defenses.training_loss(defense, options), evaluation.images.test
        with blaming(f"The loss of {defense} fails"):
            loss = loss_of(detector.train(), images.load(range(8)), images.labels(range(8)))
            trained = [p for p in detector.parameters() if p.requires_grad]
            gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
        if not (all(g.isfinite().all() for g in gradients) and any(g.any() for g in gradients)):
            raise UserError(f"The loss of {defense} has a gradient that is zero or not finite.")
        yield "Its loss is one number with a finite gradient."
        detector.defense, options = defense, {}

    with TemporaryDirectory() as results:
        result = evaluate(
            detector, defense, options=options, attacks="pgd", n=_IMAGES, results=results
        )
    yield "It gives one answer per image, keeps no state, and does not mix the images of a batch."
    yield f"An answer takes {milliseconds(result.run.inference_ms)}."
    yield from (
        f"Flag {flag}: {EXPLANATIONS[flag]}" for flag in result.flags if flag not in OF_PREFIX
    )
