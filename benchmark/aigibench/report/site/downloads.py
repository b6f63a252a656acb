"""The site's tables as files."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from aigibench.report import catalog, export
from aigibench.results import sql

# By the stem of their files: what a row is, and the query.
TABLES = {
    "aigibench-leaderboard": ("One row for each entry", "FROM leaderboard"),
    "aigibench-accuracy": (
        "One row for each entry, attack and number of images, with its interval",
        f"FROM ({catalog.ACCURACY}) ORDER BY run_id, published, n, attack",
    ),
}


def contents(results: Path | None, published: Path | None) -> dict[str, bytes]:
    found = {}
    for stem, (_, query) in TABLES.items():
        table, sink = sql.table_of(query, results, published), pa.BufferOutputStream()
        pq.write_table(table, sink)
        rows = (list(row.values()) for row in table.to_pylist())
        found[f"{stem}.parquet"] = sink.getvalue().to_pybytes()
        found[f"{stem}.csv"] = export.as_csv(table.column_names, rows).encode()
    return found
