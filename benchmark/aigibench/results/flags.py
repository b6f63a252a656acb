"""The flags that a run can carry, what each means, and those that follow from its rows."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from aigibench.columns import ADAPTIVE, CLEAN, REPLAYED
from aigibench.results.ranking import NO_GRADIENT
from aigibench.results.schema import Row, Total

EXPLANATIONS = {
    "random": "The output is random: one set of draws picked each candidate, fresh ones scored it.",
    "non-differentiable": "No gradient passes through it, so attacks took theirs from inside it.",
    "zero-gradient": "Its gradient is zero on a clean image, which stalls plain white-box attacks.",
    "nan-gradient": "Its gradient is not finite on a clean image, which stalls white-box attacks.",
    "misleading-gradient": "A small step along its gradient does not move the output as promised.",
    "probabilities": "It returns squashed scores, which were turned back into logits.",
    "extreme-logits": "Its logits are huge or tiny, which would stall attacks on cross-entropy.",
    "batch-dependent": "An image's answer depends on its batch, so the run was refused.",
    "stateful": "Its answers depend on earlier calls, so the run was refused.",
    "collapsed": "It gives one answer to nearly every clean image, which scores 50% for free.",
    "black-box-beats-white-box": "Searches without gradients broke images that the others missed, "
    "so a tailored attack may break more.",
    "transfer-beats-white-box": "The bare detector's gradient attacks it better than its own does.",
    "not-converged": "A longer search broke a surviving image, so worst_case may be too high.",
    "unbounded-attack-fails": "An image survived with no limit on the change, so the answer is "
    "constant or the attacks are blind.",
    "blind": "The attacks cannot see how this defense answers, so it has no worst case or rank. "
    "A `surrogate` method would give them a gradient to follow.",
    "replayed-above-clean": "A replayed attack raised accuracy, so it says nothing of robustness.",
    "below-chance": "Clean accuracy is far below chance, so the classes may be swapped. Check "
    "--fake-class and the dataset's labels.",
    "unbalanced": "One class has more images than the other, so a constant guess scores over 50%.",
    "one-class": "The images are all real or all fake, so a constant guess scores 100%.",
    "format-predicts-label": "The file format predicts the label, so a detector may only be "
    "telling compression apart.",
    "shard": "These figures cover one shard of the images.",
}
# These may differ between a run's first images and all of them.
OF_ROWS = {
    "black-box-beats-white-box",
    "one-class",
    "collapsed",
    "replayed-above-clean",
    "below-chance",
}
OF_PREFIX = OF_ROWS | {"format-predicts-label", "unbalanced"}
# The trials run once, so what they found is kept.
OF_TRIALS = {"transfer-beats-white-box", "not-converged", "unbounded-attack-fails", "blind"}


def is_collapsed(real_accuracy: float, fake_accuracy: float) -> bool:
    """Whether 95% of balanced images get the same answer."""
    return abs(real_accuracy - fake_accuracy) >= 0.9


def of_images(images: Sequence[Any], file_formats: Sequence[str]) -> set[str]:
    """Whether a constant guess would score over 55%, and a rule that sees only the format 90%."""
    fakes = sum(image.label for image in images)
    larger, smaller = max(fakes, len(images) - fakes), min(fakes, len(images) - fakes)
    found = {"unbalanced"} if smaller and larger - smaller > max(1, len(images) / 10) else set()
    formats: list[Counter[str]] = [Counter(), Counter()]
    for image, kind in zip(images, file_formats, strict=False):
        formats[image.label][kind] += 1
    real, fake = formats
    if min(real.total(), fake.total()) < 2:
        return found
    shared = sum(min(real[kind] / real.total(), fake[kind] / fake.total()) for kind in real)
    return found | {"format-predicts-label"} if shared <= 0.2 else found


def _by_black_box(attacked: Sequence[Row]) -> int:
    return sum(row.source.startswith(("square", "labels")) and row.pick == 0 for row in attacked)


def needed_black_box(rows: Sequence[Row]) -> bool:
    """Whether searches without gradients broke a fifth of what the gradients had left, and many
    images remain. Those searches are weak, so the remainder then says little."""
    attacked = [row for row in rows if row.attack == ADAPTIVE]
    broken, left = _by_black_box(attacked), sum(row.pick > 0.5 for row in attacked)
    images = len({row.position for row in rows})
    return broken >= max(3, left / 4) and left > 0.02 * images


def of_results(totals: Sequence[Total], rows: Sequence[Row]) -> set[str]:
    found = set()
    attacked = [row for row in rows if row.attack == ADAPTIVE]
    if any(row.source == NO_GRADIENT for row in attacked):
        found.add("blind")
    if _by_black_box(attacked) > 0.002 * len(attacked):  # AutoAttack's own threshold
        found.add("black-box-beats-white-box")
    for clean in (total for total in totals if total.attack == CLEAN):
        if clean.real is None or clean.fake is None:
            found.add("one-class")
        elif is_collapsed(clean.real, clean.fake):
            found.add("collapsed")
        elif clean.high < 0.5 and (clean.real + clean.fake) / 2 < 0.4:
            found.add("below-chance")
        if any(t.attack in REPLAYED and t.accuracy > clean.accuracy for t in totals):
            found.add("replayed-above-clean")
    return found
