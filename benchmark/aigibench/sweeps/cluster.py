"""Run a sweep's tasks on Ray. The machines must share the working folder, results and cache."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from aigibench.errors import blaming, imported
from aigibench.results.origin import command
from aigibench.sweeps.plan import Keywords
from aigibench.sweeps.work import Outcome

Work = Callable[[list[Keywords]], list[Outcome]]


def _run(
    work: Work, group: list[Keywords], folder: Path, settings: dict[str, str]
) -> list[Outcome]:
    os.chdir(folder)
    os.environ.update(settings)
    return work(group)


class Cluster:
    """One worker per GPU or, without GPUs, per core."""

    def __init__(self) -> None:
        self.ray = imported("ray")
        resources = self.ray.cluster_resources()
        gpus = int(resources.get("GPU", 0))
        self.workers = gpus or max(1, int(resources.get("CPU", 0)))
        cores = max(1, int(resources.get("CPU", 0)) // self.workers)
        # A task that is tried again resumes from the rows that it had saved.
        self._remote = self.ray.remote(num_cpus=cores, num_gpus=min(gpus, 1), max_retries=3)(_run)

    def run(self, verb: str, work: Work, groups: Sequence[list[Keywords]]) -> list[Outcome]:
        settings = {key: value for key, value in os.environ.items() if key.startswith("AIGIBENCH_")}
        tasks = [self._remote.remote(work, group, Path.cwd(), settings) for group in groups]
        outcomes = []
        for group, task in zip(groups, tasks, strict=True):
            try:
                outcomes += self.ray.get(task)
            except self.ray.exceptions.RayError as error:
                lost = f"Its worker was lost each time: {error}"
                outcomes += [Outcome(command(verb, keywords), lost) for keywords in group]
        return outcomes


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """`local` starts a cluster of this machine alone. A caller's own connection is kept."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":  # despite its name, this keeps Ray to loopback on every system
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = imported("ray")
    if ray.is_initialized():
        yield Cluster()
        return
    with blaming(f"Cannot reach Ray at {address}"):
        ray.init(address, **{"include_dashboard": False} if address == "local" else {})
    try:
        yield Cluster()
    finally:
        ray.shutdown()
