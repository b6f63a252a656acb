"""Time aigibench beside other libraries, and print the tables of docs/speed.md.

It runs on the GPU if there is one. It needs `cifake`, `progan-mini`, and the checkpoint
`npr.cifake-pgd-at`. It trains the models of robust_models.py.
"""

import argparse
import re
from pathlib import Path
from typing import Any

import torch

import aigibench
import apart
import attacks
import ladder
import limits
import training
from aigibench import devices

HERE = Path(__file__).parent
# Images per attack on a CPU. `aa` and `worst_case` have one peer, which then runs once.
UNDEFENDED = {"aa": 128, "pgd": 1000, "cw": 64, "fab": 64, "square": 128}
ROBUST = {"aa": 64, "pgd": 1000, "cw": 128, "fab": 128, "square": 32}
LARGE = {"worst_case": 64, "pgd": 32}
RANKED = {"worst_case": 250}
ADVERSARIALLY = {
    "tag": "speed",
    "epochs": 3,
    "defense": "pgd-at",
    "options": {"steps": 3, "step": 0.5},
}
# The model, the dataset, the attacks, and how to train the model first.
CASES: tuple[tuple[str, str, dict[str, int], dict[str, Any]], ...] = (
    ("smoothcnn.cifake-bounded-at", "cifake", RANKED, {}),
    ("npr.cifake-pgd-at", "cifake", RANKED, {}),
    (f"{HERE}/robust_models.py:residual", "cifake", RANKED, ADVERSARIALLY),
    (f"{HERE}/robust_models.py:separable", "cifake", RANKED, ADVERSARIALLY),
    (f"{HERE}/robust_models.py:transformer", "cifake", RANKED, ADVERSARIALLY),
    ("npr.cifake", "cifake", {"worst_case": 1000}, {}),
    ("npr.cifake", "cifake", {"worst_case": 64}, {}),
    ("npr.cifake", "cifake", UNDEFENDED, {}),
    ("smoothcnn.cifake-bounded-at", "cifake", ROBUST, {}),
    ("ferretnet.progan", "progan-mini", LARGE, {}),
    ("ladeda.progan", "progan-mini", {"worst_case": 64}, {}),
)
EPOCHS = ("npr", 6400), ("smoothcnn", 12800)


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def time_attacks(entry: dict[str, Any], sizes: dict[str, int], args: argparse.Namespace) -> None:
    settings, name = entry | {"protocol": "standard"}, Path(entry["model"]).name
    attacks.ours(settings | {"n": 2}, "pgd")  # nobody pays for imports
    timed: dict[tuple[str, int], list[attacks.Timing]] = {}
    for attack, n in sizes.items():
        settings["n"] = n = min(1000, n * args.scale) if entry["dataset"] == "cifake" else n
        own, high = attacks.ours(settings, attack)
        if own.seconds < 3:
            own = sorted([own, *(attacks.ours(settings, attack)[0] for _ in range(2))])[1]
        key = attack.replace("worst_case", "aa"), n
        if key not in timed:
            timed[key] = list(attacks.peers(settings, key[0], high, args.patience))
        strong = [t.seconds for t in timed[key] if t.accuracy is not None and t.accuracy <= high]
        ratio = f"{min(strong) / own.seconds:.1f}x" if strong else "none is as strong"
        shown, peers = str(own).removeprefix("aigibench "), "; ".join(map(str, timed[key]))
        if attack == "worst_case" and not args.without_bfloat16:
            shown += f"; CLI {attacks.through_cli(settings, attack):.3g} s"
        if attack == "worst_case" and own.survivors:
            peers += f", which breaks {len(own.survivors - timed[key][0].survivors)} of ours"
        line(f"`{name}`", f"`{attack}`", n, shown, peers, ratio)


def trained(model: str, dataset: str, recipe: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `evaluate`."""
    weights = aigibench.train(model, dataset, **recipe) if recipe else model
    own = {"model": model, "checkpoint": weights, "defense": recipe.get("defense")}
    return {"dataset": dataset} | (own if ".py:" in model else {"model": weights})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", help="a pattern: MODEL ATTACK N, MODEL epoch, ladder or limits"
    )
    parser.add_argument("--scale", type=int, default=1, help="times the CIFAKE images; 8 for a GPU")
    parser.add_argument("--patience", type=float, default=2, help="see attacks.peers")
    parser.add_argument("--without-bfloat16", action="store_true", help="as on an older CPU")
    args = parser.parse_args()
    apart.quieten()
    if args.without_bfloat16:
        devices.has_bfloat16 = lambda device: False

    print(f"{devices.describe(devices.choose(None))}; torch {torch.__version__}\n")
    line("model", "attack", "images", "aigibench", "peers", "ratio")
    line(*["---"] * 6)
    for model, dataset, all_sizes, recipe in CASES:
        sizes = {a: n for a, n in all_sizes.items() if re.search(args.only, f"{model} {a} {n}")}
        if sizes:
            time_attacks(trained(model, dataset, recipe), sizes, args)
    for model, n in EPOCHS:
        if re.search(args.only, f"{model} epoch"):
            for size in (256, n * args.scale):  # the first warms up
                own = training.ours(model, "cifake", size)
                plain = apart.call(training.plain, model, "cifake", size)
            cells = f"{own:.3g} s", f"plain loop {plain:.3g} s", f"{plain / own:.1f}x"
            line(f"`{model}`", "an epoch of `fast-at`", n * args.scale, *cells)
    if re.search(args.only, "ladder"):
        print()
        for row in ladder.measure():
            line(*row)
    if re.search(args.only, "limits"):
        print()
        for what, found in limits.measure():
            line(what, found)


if __name__ == "__main__":
    main()
