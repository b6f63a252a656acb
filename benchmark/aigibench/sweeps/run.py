"""`sweep`: train, then evaluate, here or on Ray."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from aigibench import files
from aigibench.errors import UserError, check_keywords, read_toml
from aigibench.evaluation import parse_shard
from aigibench.sweeps import cluster, cost
from aigibench.sweeps.plan import Plan, expand
from aigibench.sweeps.work import Outcome, run_group, run_trainings


def sweep(
    description: str | Path | Mapping[str, Any],
    *,
    results: str | Path = files.RESULTS,
    shard: str | None = None,
    ray: str | None = None,
    device: str | None = None,
    fresh: bool = False,
    dry_run: bool = False,
    progress: bool = False,
    **unknown: object,
) -> list[Outcome]:
    """Run a sweep file, or a mapping with the same keys. An entry's failure is in its outcome."""
    check_keywords(unknown, sweep)
    if isinstance(description, Mapping):
        plan = expand(description, "The sweep")
    else:
        plan = expand(read_toml(Path(description).expanduser()), description)
    for entry in (entry for group in plan.groups for entry in group if fresh):
        entry["fresh"] = True
    first, _ = parse_shard(shard)
    folder = Path(results).expanduser().resolve()
    if shard and (ray or dry_run):
        raise UserError("--shard goes with neither --ray nor --dry-run.")
    if dry_run:
        return list(cost.estimate(plan, folder, device))
    if ray:
        with cluster.connect(ray) as workers:
            return _spread(plan, workers, folder, device)

    usual: dict[str, Any] = {"device": device, "progress": progress}
    start = first % max(1, len(plan.trainings))  # so that shards train different models first
    outcomes = run_trainings(plan.trainings[start:] + plan.trainings[:start], **usual)
    for group in plan.groups:
        mine = [entry for entry in group if entry.get("n", first + 1) > first]
        outcomes += run_group(mine, folder, shard=shard, **usual)
    return outcomes


def _spread(
    plan: Plan, workers: cluster.Cluster, folder: Path, device: str | None
) -> list[Outcome]:
    """With more workers than detectors, the images are sharded, and a last pass totals them."""
    evaluating = partial(run_group, results=folder, device=device)
    outcomes = workers.run(
        "train", partial(run_trainings, device=device), [[k] for k in plan.trainings]
    )
    fresh = any(entry.get("fresh") for group in plan.groups for entry in group)
    if (shards := workers.workers // max(1, len(plan.groups))) > 1 and not fresh:
        parts = [f"{i}/{shards}" for i in range(shards)]
        workers.run(
            "eval",
            evaluating,
            [[k | {"shard": part} for k in g] for g in plan.groups for part in parts],
        )
    return outcomes + workers.run("eval", evaluating, plan.groups)
