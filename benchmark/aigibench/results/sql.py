"""DuckDB over a folder of results, and over the published ones in the schema `published`."""

import glob
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from aigibench import columns, files
from aigibench.errors import UserError, blaming
from aigibench.results import damage, identity, metrics, origin, store
from aigibench.results.schema import FORMAT, IMAGES, RUNS

if TYPE_CHECKING:
    import pandas as pd

_ORIGINS = pa.schema(
    (name, pa.int64() if name == "flops" else pa.string())
    for name in ("run_id", "command", *origin.Origin._fields[1:])
)
_IDENTITIES = pa.schema(
    (name, pa.string()) for name in ("run_id", "model_version", "defense_version", "weights_sha256")
)

Check = Callable[[Path], object]  # raises `Damaged`


def _statements(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _parquet(
    db: duckdb.DuckDBPyConnection, paths: list[Path], **options: Any
) -> duckdb.DuckDBPyRelation:
    literal = [glob.escape(str(path)) for path in paths]  # DuckDB reads every path as a pattern
    return db.read_parquet(literal, hive_partitioning=False, **options)


def _check_footer(path: Path) -> None:
    with blaming(f"{path} is damaged", damage.Damaged):
        pq.read_metadata(path)


def _mount(db: duckdb.DuckDBPyConnection, schema: str, folder: Path | None, check: Check) -> None:
    """The tables that views.sql builds on. Runs are small, and are read once."""
    found = (store.run_files(folder), store.image_files(folder)) if folder else ([], [])
    runs, images = (list(damage.readable(paths, check)) for paths in found)
    db.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}; USE {schema}")
    stored = _parquet(db, runs, union_by_name=True) if runs else db.from_arrow(RUNS.empty_table())
    stored.create("stored_runs")
    if db.sql("SELECT DISTINCT format FROM stored_runs").fetchall() not in ([], [(FORMAT,)]):
        for path in runs:
            store.read_run(path)  # names the file that is from the future
    empty = db.from_arrow(IMAGES.empty_table()).select("*, '' AS filename")
    (_parquet(db, images, filename=True) if images else empty).create_view("stored_images")

    paths = sorted(folder.glob("origins/[!.]*.json")) if folder else []
    origins = [
        o._asdict() | {"run_id": path.stem, "command": origin.command("eval", o.arguments)}
        for path, o in damage.readable(paths, lambda p: origin.read(p.parents[1], p.stem)).items()
        if o
    ]
    db.from_arrow(pa.Table.from_pylist(origins, _ORIGINS)).create("origins")
    identities = [
        {
            "run_id": run_id,
            "model_version": i.model,
            "defense_version": i.defense,
            "weights_sha256": i.weights,
        }
        for run_id, i in (identity.stored(folder) if folder else {}).items()
    ]
    db.from_arrow(pa.Table.from_pylist(identities, _IDENTITIES)).create("identities")
    db.execute(_statements("views.sql"))


def _metrics_of(labels: pa.ChunkedArray, scores: pa.ChunkedArray) -> pa.Array:
    each = (
        metrics.of(a.values.to_numpy(), b.values.to_numpy())
        for a, b in zip(labels, scores, strict=True)
    )
    return pa.array(each, pa.struct((name, pa.float64()) for name in metrics.Metrics._fields))


def _define_functions(db: duckdb.DuckDBPyConnection) -> None:
    fields: Any = dict.fromkeys(metrics.Metrics._fields, "DOUBLE")
    lists: Any = [db.dtype("BIGINT[]"), db.dtype("DOUBLE[]")]
    modes: Any = {"type": "arrow", "null_handling": "special"}
    db.create_function("metrics_of", _metrics_of, lists, db.struct_type(fields), **modes)
    kept = list(filter(columns.keeps_scores, columns.DECLARED))
    db.execute(f"CREATE MACRO keeps_scores(name) AS split_part(name, '+', 1) IN {kept}")


def _attack_columns() -> str:
    """The default ones first. A declared name holds no quotes."""
    shown = [name for name in (*columns.DEFAULT, *columns.ALL) if not name.endswith(columns.RAW)]
    attacks = (a for a in dict.fromkeys(shown) if a not in (columns.CLEAN, columns.WORST_CASE))
    return ", ".join(f"""scores['{name}'] AS "{name.replace("-", "_")}\"""" for name in attacks)


def _connect(
    results: str | Path | None, published: Path | None, check: Check
) -> duckdb.DuckDBPyConnection:
    folder = None if results is None else Path(results).expanduser().absolute()
    analyses = sorted(folder.glob("analyses/*/*.parquet")) if folder else []
    if folder and not (store.run_files(folder) or analyses):
        advice = f"No results in {results}. Run `aigibench eval` first, or pass --results."
        if not (published and store.run_files(published)) or Path(results or "") != files.RESULTS:
            raise UserError(advice)
    db = duckdb.connect()
    _define_functions(db)
    _mount(db, "published", published, check)
    _mount(db, "main", folder, check)
    analyses = list(damage.readable(analyses, check))
    for kind in {path.parent.name for path in analyses}:
        tables = [path for path in analyses if path.parent.name == kind]
        _parquet(db, tables, union_by_name=True).create_view(f"analysis_{kind}")
    db.execute(_statements("leaderboard.sql").replace("$attacks", _attack_columns()))
    return db


def table_of(sql: str, results: str | Path | None, published: Path | None) -> pa.Table:
    """Damage inside a file only shows once a query reads it. Then every file is read whole."""

    def attempt(check: Check) -> pa.Table:
        with _connect(results, published, check) as db:
            found = db.sql(sql)  # None for a statement without a result
            return pa.table({}) if found is None else found.to_arrow_table()

    try:
        return attempt(_check_footer)
    except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException):
        raise
    except (duckdb.Error, OSError):
        return attempt(store.read_table)


def fetch(sql: str, results: str | Path, published: bool = True) -> pa.Table:
    try:
        return table_of(sql, results, files.PUBLISHED if published else None)
    except duckdb.Error as error:
        raise UserError(
            f"{error}\nThe main views are leaderboard, accuracy, generators, runs and images."
        ) from None


def query(sql: str, results: str | Path = files.RESULTS, published: bool = True) -> "pd.DataFrame":
    """Run SQL over the views of docs/results.md. `leaderboard` holds the published rows too."""
    return fetch(sql, results, published).to_pandas()
