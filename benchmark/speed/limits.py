"""What has a limit and no peer: start-up, a board of 10 million rows, and peak memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

import aigibench
from aigibench import devices
from aigibench.wrappers.accelerate import fold_batch_norms

RUNS = 1000


def _cli(*words: object) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "aigibench", *map(str, words)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{line} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def _many_runs(folder: Path) -> int:
    """Copies of one real run under other names, each with 10,000 rows. Returns the rows."""
    aigibench.evaluate("npr", "none", "cifake", attacks="worst_case", results=folder / "one")
    run = pq.read_table(folder / "one" / "runs")
    rows = pq.read_table(list((folder / "one" / "images").rglob("*.parquet")))
    rows = pa.concat_tables([rows] * 3)[:10_000]
    for i in range(RUNS):
        name = f"{i:016x}"
        for table, path in ((run, f"runs/{name}"), (rows, f"images/{name}/rows")):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            renamed = table.set_column(0, "run_id", pa.repeat(name, len(table)))
            pq.write_table(renamed, folder / f"{path}.parquet", compression="zstd")
    return RUNS * len(rows)


def _compiling() -> str:
    """aigibench compiles nothing. This is what that would give on the copy that Square queries."""
    device, model = devices.choose(None), aigibench.load_model("npr.cifake").requires_grad_(False)
    x = torch.rand(128, 3, 32, 32, device=device).to(memory_format=torch.channels_last)
    fold_batch_norms(model.to(device).to(memory_format=torch.channels_last), x)
    compiled = torch.compile(model, dynamic=True, options={"freezing": True})

    @torch.no_grad()
    def seconds(forward: Any, calls: int, repeats: int) -> float:
        return min(timeit.repeat(lambda: forward(x).sum().item(), number=calls, repeat=repeats))

    start, eager, fast = seconds(compiled, 1, 1), seconds(model, 10, 5), seconds(compiled, 10, 5)
    return f"{eager / fast:.2f}x after {start:.0f} s of compiling"


def measure() -> Iterator[tuple[str, str]]:
    for word in ("--help", "list"):
        yield f"`aigibench {word}`", f"{statistics.median(_cli(word)[0] for _ in range(5)):.2f} s"
    with tempfile.TemporaryDirectory() as folder:
        rows = _many_runs(Path(folder))
        seconds, _ = _cli("leaderboard", "--results", folder)
        yield f"a board of {RUNS:,} runs and {rows:,} rows", f"{seconds:.1f} s"
        for n in (1000, 10_000):
            flags = ["--model", "npr", "--dataset", "cifake", "--attacks", "worst_case", "-n", n]
            _, memory = _cli("eval", *flags, "--results", Path(folder, str(n)))
            yield f"peak memory, {n:,} images", f"{memory:,.0f} MB"
    yield "`torch.compile` on the search copy of NPR", _compiling()
