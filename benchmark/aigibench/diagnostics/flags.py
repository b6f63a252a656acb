"""The flags that a run can carry, what each means, and those that follow from its rows."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aigibench.columns import CLEAN, REPLAYED
from aigibench.results.schema import Total

if TYPE_CHECKING:
    from aigibench.data.selection import Selection

EXPLANATIONS = {
    "random": "The output is random: one set of draws picked each candidate, fresh ones scored it.",
    "non-differentiable": "No gradient passes through the defense; the attacks used other routes.",
    "collapsed": "It gives one answer to nearly every clean image, which scores 50% for free.",
    "replayed-above-clean": "A replayed attack raised accuracy, so it says nothing of robustness.",
    "one-class": "The images are all real or all fake, so a constant guess scores 100%.",
    "format-predicts-label": "The file format predicts the label, so a detector may only be "
    "telling compression apart.",
    "shard": "These figures cover one shard of the images.",
}


def of_images(images: "Selection", n: int) -> set[str]:
    """Whether a rule that sees only the file format would score 90%."""
    formats: list[Counter[str]] = [Counter(), Counter()]
    for entry, kind in zip(images.entries[:n], images.formats, strict=False):
        formats[entry.label][kind] += 1
    real, fake = formats
    if min(real.total(), fake.total()) < 2:
        return set()
    shared = sum(min(real[kind] / real.total(), fake[kind] / fake.total()) for kind in real)
    return {"format-predicts-label"} if shared <= 0.2 else set()


def of_results(totals: Sequence[Total]) -> set[str]:
    found = set()
    for clean in (total for total in totals if total.attack == CLEAN):
        if clean.real is None or clean.fake is None:
            found.add("one-class")
        elif abs(clean.real - clean.fake) >= 0.9:
            found.add("collapsed")
        if any(t.attack in REPLAYED and t.accuracy > clean.accuracy for t in totals):
            found.add("replayed-above-clean")
    return found
