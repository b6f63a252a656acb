"""Time aigibench beside other libraries, and print the tables of docs/speed.md.

It runs on the GPU if there is one. It needs CIFAKE, and for the 224 px rows a folder of real and
fake images of at least that size, on which it first trains two models briefly.
"""

import argparse
import re
from typing import Any

import torch

import aigibench
import apart
import attacks
import limits
import training
from aigibench import devices

# Images per attack on a CPU. `aa` and `worst_case` have one peer, which then runs once.
UNDEFENDED = {"worst_case": 256, "aa": 256, "pgd": 1000, "cw": 64, "fab": 64, "square": 128}
ROBUST = {"worst_case": 128, "aa": 128, "pgd": 1000, "cw": 128, "fab": 128, "square": 64}
LARGE = {"worst_case": 8, "pgd": 32}
CASES = (
    ("npr.cifake", "cifake", {"worst_case": 1000}),
    ("npr.cifake", "cifake", UNDEFENDED),
    ("smoothcnn.cifake-bounded-at", "cifake", ROBUST),
    ("cnnspot.speed", None, LARGE),
    ("commfor.speed", None, LARGE),
)
EPOCHS = ("npr", 6400), ("smoothcnn", 12800)


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def time_attacks(model: str, dataset: str, sizes: dict[str, int], args: argparse.Namespace) -> None:
    settings: dict[str, Any] = {"model": model, "dataset": dataset, "protocol": "standard"}
    attacks.ours(settings | {"n": 2}, "pgd")  # nobody pays for imports
    timed: dict[tuple[str, int], list[attacks.Timing]] = {}
    for attack, n in sizes.items():
        settings["n"] = n = min(1000, n * args.scale) if dataset == "cifake" else n
        own, high = attacks.ours(settings, attack)
        if own.seconds < 3:
            own = sorted([own, *(attacks.ours(settings, attack)[0] for _ in range(2))])[1]
        key = attack.replace("worst_case", "aa"), n
        if key not in timed:
            timed[key] = list(attacks.peers(settings, key[0], high, args.patience))
        strong = [t.seconds for t in timed[key] if t.accuracy is not None and t.accuracy <= high]
        ratio = f"{min(strong) / own.seconds:.1f}x" if strong else "none is as strong"
        shown = str(own).removeprefix("aigibench ")
        if attack == "worst_case" and not args.without_bfloat16:
            shown += f"; CLI {attacks.through_cli(settings, attack):.3g} s"
        line(f"`{model}`", f"`{attack}`", n, shown, "; ".join(map(str, timed[key])), ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", help="the folder for the 224 px rows")
    parser.add_argument(
        "--only", default="", help="a pattern: MODEL ATTACK N, MODEL epoch or limits"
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
    for model, dataset, all_sizes in CASES:
        sizes = {a: n for a, n in all_sizes.items() if re.search(args.only, f"{model} {a} {n}")}
        if sizes and not dataset and args.large:
            aigibench.train(model.partition(".")[0], args.large, tag="speed", epochs=3)
        if sizes and (dataset or args.large):
            time_attacks(model, dataset or args.large, sizes, args)
    for model, n in EPOCHS:
        if re.search(args.only, f"{model} epoch"):
            for size in (256, n * args.scale):  # the first warms up
                own = training.ours(model, "cifake", size)
                plain = apart.call(training.plain, model, "cifake", size)
            cells = f"{own:.3g} s", f"plain loop {plain:.3g} s", f"{plain / own:.1f}x"
            line(f"`{model}`", "an epoch of `fast-at`", n * args.scale, *cells)
    if re.search(args.only, "limits"):
        print()
        for what, found in limits.measure():
            line(what, found)


if __name__ == "__main__":
    main()
