"""Time `--attacks worst_case` against pyautoattack on the eager model, on the same images.

    python benchmark/speed/worst_case.py --dataset cifake --data PATH

aigibench's time is a whole call of `evaluate`: loading the model, selecting and decoding images,
checking the model, attacking, judging and writing Parquet. The library is given tensors and a
loaded model. Both run once on a few images first, so neither pays for imports.
"""

import argparse
import logging
import statistics
import tempfile
import time

import torch
from pyautoattack import AutoAttack
from torch import Tensor, nn

import aigibench
from aigibench import devices, protocols
from aigibench.data.dataset import Dataset
from aigibench.data.selection import select


class FourClasses(nn.Module):
    """The library needs four logits; two of these are never chosen."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, x: Tensor) -> Tensor:
        logit = self.detector(x)
        low = torch.full_like(logit, -1e4)
        return torch.stack([torch.zeros_like(logit), logit, low, low], dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="npr")
    parser.add_argument("--dataset", default="starter")
    parser.add_argument("--data")
    parser.add_argument("-n", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    device, eps = devices.choose(None), protocols.load("standard").eps
    detector = aigibench.load_model(args.model, args.dataset).to(device)
    images = select(Dataset(args.dataset, args.data).test, args.n, detector.preprocess, False)
    x, y = images.load(range(args.n)).to(device), images.labels(range(args.n)).to(device)

    def library(n: int) -> float:
        attack = AutoAttack(FourClasses(detector).eval(), eps=eps, seed=0, device=device)
        attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = 1
        attack.logger.setLevel(logging.ERROR)
        return (attack.run_standard_evaluation(x[:n], y[:n])[1] == y[:n]).float().mean().item()

    def ours(n: int) -> float:
        with tempfile.TemporaryDirectory() as results:
            return aigibench.evaluate(
                args.model,
                dataset=args.dataset,
                data=args.data,
                protocol="standard",
                attacks="worst_case",
                n=n,
                results=results,
            ).accuracy["worst_case"]

    print(f"{detector.name} on {args.n} images of {args.dataset}; {devices.describe(device)}")
    seconds = {}
    for name, run in (("pyautoattack", library), ("aigibench", ours)):
        run(2)
        times = []
        for _ in range(args.repeats):
            start = time.perf_counter()
            accuracy = run(args.n)
            times.append(time.perf_counter() - start)
        seconds[name] = statistics.median(times)
        each = ", ".join(f"{t:.2f}" for t in times)
        print(f"{name:13} {seconds[name]:7.2f} s ({each})  robust accuracy {accuracy:.1%}")
    print(f"ratio {seconds['pyautoattack'] / seconds['aigibench']:.1f}x")


if __name__ == "__main__":
    main()
