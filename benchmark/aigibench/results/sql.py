"""DuckDB over a folder of results, and over the published ones in the schema `published`."""

import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa

from aigibench import files, names
from aigibench.errors import UserError, read_toml
from aigibench.results import origin, store
from aigibench.results.schema import FORMAT, IMAGES, RUNS

if TYPE_CHECKING:
    import pandas as pd

_ORIGINS = pa.schema(
    [(name, pa.string()) for name in ("run_id", "command", *origin.Origin._fields[1:])]
)


def _statements(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _parquet(
    db: duckdb.DuckDBPyConnection, paths: list[Path], **options: Any
) -> duckdb.DuckDBPyRelation:
    literal = [glob.escape(str(path)) for path in paths]  # DuckDB reads every path as a pattern
    return db.read_parquet(literal, hive_partitioning=False, **options)


def _mount(db: duckdb.DuckDBPyConnection, schema: str, folder: Path | None) -> None:
    """The tables that views.sql builds on. Runs are small, and are read once."""
    runs, images = (store.run_files(folder), store.image_files(folder)) if folder else ([], [])
    db.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}; USE {schema}")
    try:
        (_parquet(db, runs) if runs else db.from_arrow(RUNS.empty_table())).create("stored_runs")
        readable = db.sql("SELECT DISTINCT format FROM stored_runs").fetchall() in ([], [(FORMAT,)])
    except duckdb.Error:
        readable = False
    for path in () if readable else runs:
        store.read_run(path)  # names the file that is damaged or from the future
    empty = db.from_arrow(IMAGES.empty_table()).select("*, '' AS filename")
    (_parquet(db, images, filename=True) if images else empty).create_view("stored_images")

    found = {path.stem: origin.read(path.parents[1], path.stem) for path in runs}
    origins = [
        o._asdict() | {"run_id": run_id, "command": origin.command("eval", o.arguments)}
        for run_id, o in found.items()
        if o
    ]
    db.from_arrow(pa.Table.from_pylist(origins, _ORIGINS)).create("origins")
    db.execute(_statements("views.sql"))


def connect(results: str | Path | None, published: Path | None) -> duckdb.DuckDBPyConnection:
    folder = None if results is None else Path(results).expanduser().absolute()
    analyses = sorted(folder.glob("analyses/*/*.parquet")) if folder else []
    if folder and not (store.run_files(folder) or analyses):
        advice = f"No results in {results}. Run `aigibench eval` first, or pass --results."
        if not (published and store.run_files(published)) or Path(results or "") != files.RESULTS:
            raise UserError(advice)
    db = duckdb.connect()
    _mount(db, "published", published)
    _mount(db, "main", folder)
    for kind in {path.parent.name for path in analyses}:
        tables = [path for path in analyses if path.parent.name == kind]
        _parquet(db, tables, union_by_name=True).create_view(f"analysis_{kind}")
    version = read_toml(names.find("protocol", "standard"))["version"]
    db.execute("SET VARIABLE ranked_version = ?", [version])
    db.execute(_statements("leaderboard.sql"))
    return db


def fetch(sql: str, results: str | Path, published: bool = True) -> pa.Table:
    try:
        with connect(results, files.PUBLISHED if published else None) as db:
            found = db.sql(sql)  # None for a statement without a result
            return pa.table({}) if found is None else found.to_arrow_table()
    except duckdb.Error as error:
        raise UserError(
            f"{error}\nThe main views are leaderboard, accuracy, generators, runs and images."
        ) from None


def query(sql: str, results: str | Path = files.RESULTS, published: bool = True) -> "pd.DataFrame":
    """Run SQL over the views of docs/results.md. `leaderboard` holds the published rows too."""
    return fetch(sql, results, published).to_pandas()
