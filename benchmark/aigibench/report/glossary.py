"""The words of the pages, for a reader who meets them for the first time."""

from collections.abc import Iterable
from typing import NamedTuple

from aigibench import columns
from aigibench.columns import ADAPTIVE, BEST_KNOWN, CLEAN, WORST_CASE
from aigibench.report.catalog import BoardRow
from aigibench.report.pages import Terms, Words
from aigibench.results.flags import EXPLANATIONS


class Rung(NamedTuple):
    label: str
    against: str  # ends a sentence


# Attackers in the order of what they need.
LADDER = {
    CLEAN: Rung("no attack", "without an attack"),
    "edits": Rung("image editor", "after ordinary edits"),
    "transfer": Rung("other detectors", "under an attack made on other detectors"),
    "queries": Rung("its answers", "against an attacker who may ask for answers"),
    WORST_CASE: Rung("its weights", "against an attacker who has the weights"),
}

_ATTACKS = {
    CLEAN: "Accuracy without an attack.",
    "edits": "The attacker has an image editor, and takes the worst of a fixed list of edits, such "
    "as compression, scaling and blur. The budget does not limit these.",
    "transfer": "The attacker has other detectors, and attacks those in the hope that it carries "
    "over.",
    "queries": "The attacker may ask for a limited number of answers, and sees nothing else.",
    WORST_CASE: "The attacker has the weights and knows the defense. An image counts only if every "
    "attack of a fixed set fails on it.",
    BEST_KNOWN: "The worst case, lowered by every other attack and challenge within the budget. It "
    "sets the rank.",
    "pgd": "Projected gradient descent takes a few steps along the detector's gradient.",
    "adapt1": "PGD with a smaller budget. Despite its name, it does not know the defense.",
    "cw": "Carlini and Wagner's attack seeks a small change, in L2, that gives a confident wrong "
    "answer. The budget does not limit it.",
    "adapt2": "Carlini and Wagner's attack, stopped as soon as the answer is wrong.",
    "aa": "AutoAttack runs two gradient searches, FAB and Square, one after another.",
    "fab": "FAB seeks the nearest image that gets a wrong answer.",
    "square": "Square tries random patches, and needs only the detector's scores.",
    "sdiff": "StealthDiffusion hides its change with a diffusion model. Here the result is cut "
    "back to the budget.",
    "sdiff-vae": "StealthDiffusion's search with its autoencoder alone, cut back to the budget.",
    ADAPTIVE: "A suite of searches that attack detector and defense together, and check each "
    "image on the real defense.",
    columns.SMALLEST: "A search for the smallest 8-bit change that gets a wrong answer. It has no "
    "budget, so the size of its change says more than its accuracy.",
    "apgd": "A long gradient search that adapts the size of its steps.",
    "w10": "The worst of ten random rotations and shifts.",
    "apgd-w10": "Either of apgd and w10, or else apgd on the worst rotation and shift.",
    columns.LONGER: "A longer search on a few of the images that held.",
}
_STAGES = {
    "lower": "It lowers the confidence step by step, and looks for a point on the way that gets a "
    "wrong answer.",
    "raise": "It raises the confidence step by step, and looks for a point on the way that gets a "
    "wrong answer.",
}
_HEADERS = {
    "rank": "With ≈, the row's interval overlaps another's, so the order is not clear; the "
    "brackets give the places that it could hold. Ties are broken by the columns before the worst "
    "case, from right to left.",
    "settings": "The number of images, the budget, and the version of the protocol.",
    "budget": "The most that an attack may change an image. 8/255 is 8 of a pixel's 255 levels.",
    "protocol": "A frozen set of attacks and their settings. Each version is ranked apart.",
    "model": "The detector, and after the dot the name of its weights.",
    "defense": "What was added to the detector, or to its training, to make it robust.",
    "95% CI": "The range after a figure, in which the accuracy on all such images probably lies. "
    "It is Wilson's confidence interval.",
    "n": "The number of images.",
    "real / fake": "The worst case on real images alone, and on AI-generated ones alone.",
    "real": "Accuracy on the real images alone.",
    "fake": "Accuracy on the AI-generated images alone.",
    "AUC": "The area under the ROC curve: how often a fake scores above a real image. Chance is "
    "50. A board gives it for clean images.",
    "AP": "Average precision, over all thresholds. A board gives it for clean images.",
    "TPR at 1%": "The share of fakes that are caught when 1% of real images may be accused.",
    "TPR at 5%": "The share of fakes that are caught when 5% of real images may be accused.",
    "in 8 bits": "Accuracy on the same images once they are rounded as a file would round them.",
    "median L2": "The typical size of the change, as a Euclidean length with pixels from 0 to 1.",
    "MFLOPs": "The cost of one answer, in millions of operations in convolutions and matrix "
    "products. It is the same on every machine. Older runs did not record it.",
    "weights": "Anyone can attack a row again if its weights are public. A recipe is only the "
    "command that trains them, which gives slightly different ones on other hardware.",
    "flags": "Warnings about a run. They change no number.",
    "replayed": "The attack was made on the bare detector, without knowing the defense, and its "
    "images were then shown to the defense. Most papers report this. It can look far better than "
    "the worst case.",
    "constant guess": "Calling every image real. With as many real images as fakes it scores 50, "
    "and no attack can change that.",
}


def title(column: str) -> str:
    return column.replace("_", " ")


def attack(name: str) -> str:
    if name in _ATTACKS:
        return _ATTACKS[name]
    if name.startswith(columns.CHALLENGE):
        return "Images from someone's own attack."
    if name.endswith(columns.RAW):
        return f"The images of {name.removesuffix(columns.RAW)} before they are cut back."
    if "+" in name:
        return "The images of {} after the edit {}.".format(*name.split("+", 1))
    return f"{columns.DECLARED[name].summary}." if name in columns.DECLARED else ""


def stage(name: str) -> str:
    """Of `adaptive`, such as `lower bare`."""
    verb, _, guide = name.partition(" ")
    bare = " It needs only the bare detector's gradient." * (guide == "bare")
    return _STAGES.get(verb, "") + bare


def meaning(header: str) -> str:
    name = header.replace(" ", "_")
    return _HEADERS.get(header) or attack(name)


def limit(e: BoardRow) -> str:
    """What an attacker may do."""
    change = f"move each pixel value by at most {e['budget']} of its range (L-inf)"
    if e["norm"] == "l2":
        change = f"make a change whose Euclidean length is at most {e['budget'][3:]} (L2)"
    asking = f" The attack by queries gets {e['asks']:,} answers." * bool(e["asks"])
    spared = " Only the fakes are attacked." * (e["classes"] == "fake")
    return f"An attack may {change}.{asking}{spared}"


def key(words: Iterable[str], entries: Iterable[BoardRow] = ()) -> Terms:
    """Those of these words that have a meaning here, and the flags of these entries."""
    found: dict[str, Words] = {word: meaning(word) for word in words if meaning(word)}
    raised = {flag for e in entries for flag in e["flags"]} & EXPLANATIONS.keys()
    return Terms(found | {f"flag {flag}": EXPLANATIONS[flag] for flag in sorted(raised)})
