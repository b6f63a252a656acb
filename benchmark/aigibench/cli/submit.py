import sys
from typing import Annotated

from typer import Argument, Option

from aigibench import files
from aigibench.cli import options as o


def command(
    runs: Annotated[
        list[str] | None, Argument(help="Ids or MODEL+DEFENSE. Default: the latest run.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Every finished run.")] = False,
    results: o.Results = files.RESULTS,
) -> None:
    """Copy a finished run into leaderboards/, and print the pull request's text."""
    from aigibench.submission.submit import submit

    print(submit(runs or (), everything=everything, results=results))
    print(
        "Commit model_zoo/ and leaderboards/, and open a pull request with that text.",
        file=sys.stderr,
    )
