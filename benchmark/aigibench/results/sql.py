"""DuckDB over a folder of results."""

import glob
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa

from aigibench import files
from aigibench.errors import UserError
from aigibench.results import store
from aigibench.results.schema import IMAGES

if TYPE_CHECKING:
    import pandas as pd


def _literal(paths: list[Path]) -> list[str]:
    """DuckDB reads every path as a pattern."""
    return [glob.escape(str(path.resolve())) for path in paths]


def connect(results: str | Path) -> duckdb.DuckDBPyConnection:
    folder = Path(results).expanduser()
    runs, images = store.run_files(folder), store.image_files(folder)
    analyses = sorted(folder.glob("analyses/*/"))
    if not runs and not analyses:
        raise UserError(f"No results in {folder}. Run `aigibench eval` first, or pass --results.")
    for path in runs:
        store.read_run(path)  # refuses formats from the future
    db = duckdb.connect()
    for kind in analyses:
        tables = _literal(sorted(kind.glob("*.parquet")))
        db.read_parquet(tables, union_by_name=True, hive_partitioning=False).create_view(
            f"analysis_{kind.name}"
        )
    if not runs:
        return db
    db.read_parquet(_literal(runs), hive_partitioning=False).create_view("stored_runs")
    if images:
        stored = db.read_parquet(_literal(images), filename=True, hive_partitioning=False)
    else:
        stored = db.from_arrow(IMAGES.empty_table()).select("*, '' AS filename")
    stored.create_view("stored_images")
    db.execute(Path(__file__).with_name("views.sql").read_text(encoding="utf-8"))
    return db


def fetch(sql: str, results: str | Path) -> pa.Table:
    try:
        with connect(results) as db:
            found = db.sql(sql)  # None for a statement without a result
            return pa.table({}) if found is None else found.to_arrow_table()
    except duckdb.Error as error:
        raise UserError(
            f"{error}\nThe views are leaderboard, accuracy, generators, runs and images."
        ) from None


def query(sql: str, results: str | Path = files.RESULTS) -> "pd.DataFrame":
    """Run SQL over the views `leaderboard`, `accuracy`, `generators`, `runs` and `images`."""
    return fetch(sql, results).to_pandas()
