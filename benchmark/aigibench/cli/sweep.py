import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import aigibench
from aigibench import files
from aigibench.cli import options as o
from aigibench.errors import UserError

Many = Annotated[list[str] | None, Option(help="As for eval. May be repeated.")]


def command(
    file: Annotated[Path | None, Argument(help="A sweep file. Or give the flags.")] = None,
    model: Many = None,
    defense: Many = None,
    dataset: Many = None,
    data: o.Data = None,
    protocol: o.Protocol = None,
    attacks: Annotated[str | None, Option(help="As for eval.")] = None,
    n: o.N = None,
    eps: o.Eps = None,
    norm: o.Norm = None,
    classes: o.Classes = None,
    queries: o.Queries = None,
    returns: o.Returns = None,
    threshold: o.Threshold = None,
    fpr: o.Fpr = None,
    fake_class: o.FakeClass = None,
    resize: o.Resize = None,
    crop: o.Crop = None,
    name: o.Name = None,
    fresh: o.Fresh = False,
    device: o.Device = "auto",
    shard: Annotated[str | None, Option(help="I/N: every Nth image of every entry.")] = None,
    ray: Annotated[
        str | None, Option(help="Run on Ray: local, auto or a cluster's address.")
    ] = None,
    results: o.Results = files.RESULTS,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate the time; run nothing.")] = False,
    as_json: o.Json = False,
) -> None:
    """Train and evaluate a matrix of detectors, defenses and datasets."""
    matrix = {"model": model, "defense": defense, "dataset": dataset, "data": data and str(data)}
    flags: dict[str, object] = {**matrix} | {
        "protocol": protocol,
        "attacks": attacks,
        "n": n,
        "eps": eps,
    }
    flags |= {
        **{
            "norm": norm,
            "classes": classes,
            "queries": queries,
            "threshold": threshold,
            "fpr": fpr,
        },
        "returns": returns,
        "fake_class": fake_class or None,
        "resize": resize,
        "crop": crop,
        "name": name,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    if bool(file) == bool(given) or not (file or model):
        raise UserError("Give either a sweep file, or --model and the other flags of the matrix.")
    outcomes = aigibench.sweep(
        file or given,
        results=results,
        shard=shard,
        ray=ray,
        device=device,
        fresh=fresh,
        dry_run=dry_run,
        progress=True,
    )

    from aigibench.sweeps import summary

    if as_json:
        print(json.dumps([asdict(outcome) for outcome in outcomes]))
    else:
        summary.show(outcomes, dry_run)
    if any(outcome.error for outcome in outcomes):
        raise Exit(1)
