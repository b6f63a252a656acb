import json
from typing import Annotated

from typer import Argument

import aigibench
from aigibench import files
from aigibench.cli import options as o

Run = Annotated[str, Argument(help="The start of a run's id, or MODEL+DEFENSE.")]


def command(a: Run, b: Run, results: o.Results = files.RESULTS, as_json: o.Json = False) -> None:
    """Compare two runs on the same images, with a paired test."""
    from aigibench.report import tables
    from aigibench.report.text import percent

    found = aigibench.compare(a, b, results)
    if as_json:
        print(json.dumps(found._asdict() | {"columns": [d._asdict() for d in found.columns]}))
        return
    rows = (
        [
            *(d.attack, d.n, percent(d.a), percent(d.b), f"{100 * (d.a - d.b):+.1f}"),
            *(
                f"{100 * d.low:+.1f} to {100 * d.high:+.1f}",
                f"{d.only_a} / {d.only_b}",
                f"{d.p:.2g}",
            ),
        ]
        for d in found.columns
    )
    screen = tables.console()
    screen.print(f"A: {found.a}\nB: {found.b}")
    screen.print(tables.table(["", "n", "A", "B", "A - B", "95% CI", "only A / B", "p"], rows))
    screen.print("p is McNemar's exact test, two-sided, for each column alone.")
