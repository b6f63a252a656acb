import json
from typing import Annotated

from typer import Argument, Option

from aigibench import files
from aigibench.cli import options as o
from aigibench.errors import UserError

_OVERVIEW = """
SELECT run_id[:8] AS run, model, defense, dataset, protocol, n, clean, worst_case, published
FROM leaderboard
"""


def command(
    sql: Annotated[str, Argument(help="DuckDB SQL.", show_default=False)] = _OVERVIEW,
    results: o.Results = files.RESULTS,
    published: o.Published = True,
    as_json: o.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_latex: Annotated[bool, Option("--latex", help="Print a LaTeX table.")] = False,
) -> None:
    """Run SQL over the views leaderboard, accuracy, generators, runs and images."""
    from aigibench.report import export, tables
    from aigibench.results.sql import fetch

    if as_json + as_csv + as_latex > 1:
        raise UserError("Give one of --json, --csv and --latex.")
    found = fetch(sql, results, published)
    if as_json:
        print(json.dumps(found.to_pylist(), default=str))
        return
    rows = zip(*(column.to_pylist() for column in found.columns), strict=True)
    if as_csv or as_latex:
        print((export.as_csv if as_csv else export.as_latex)(found.column_names, rows), end="")
        return
    short = ([f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row] for row in rows)
    tables.console().print(tables.table(found.column_names, short))
