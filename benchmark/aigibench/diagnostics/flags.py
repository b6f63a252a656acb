"""The flags that a run can carry, what each means, and those that follow from its rows."""

from collections.abc import Sequence

from aigibench.columns import CLEAN, REPLAYED
from aigibench.results.schema import Row, Total

EXPLANATIONS = {
    "random": "The output is random: one set of draws picked each candidate, fresh ones scored it.",
    "non-differentiable": "No gradient passes through the defense; the attacks used other routes.",
    "collapsed": "It gives one answer to nearly every clean image, which scores 50% for free.",
    "replayed-above-clean": "A replayed attack raised accuracy, so it says nothing of robustness.",
    "one-class": "The images are all real or all fake, so a constant guess scores 100%.",
    "shard": "These figures cover one shard of the images.",
}


def of_results(totals: Sequence[Total], rows: Sequence[Row]) -> set[str]:
    found = set()
    for clean in (total for total in totals if total.attack == CLEAN):
        if clean.real is None or clean.fake is None:
            found.add("one-class")
        elif abs(clean.real - clean.fake) >= 0.9:
            found.add("collapsed")
        if any(t.attack in REPLAYED and t.accuracy > clean.accuracy for t in totals):
            found.add("replayed-above-clean")
    return found
