import json
from typing import Annotated

from typer import Argument

from aigibench import files
from aigibench.cli import options as o

_OVERVIEW = "SELECT model, defense, dataset, protocol, n, clean, worst_case FROM leaderboard"


def command(
    sql: Annotated[str, Argument(help="DuckDB SQL.", show_default=False)] = _OVERVIEW,
    results: o.Results = files.RESULTS,
    as_json: o.Json = False,
) -> None:
    """Run SQL over the views leaderboard, accuracy, generators, runs and images."""
    from aigibench.report import tables
    from aigibench.results.sql import fetch

    found = fetch(sql, results)
    if as_json:
        print(json.dumps(found.to_pylist(), default=str))
        return
    rows = zip(*(column.to_pylist() for column in found.columns), strict=True)
    short = ([f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row] for row in rows)
    tables.console().print(tables.table(found.column_names, short))
