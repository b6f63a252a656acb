from typing import Annotated

from typer import Argument, Option

import aigibench
from aigibench import files
from aigibench.cli import options as o


def command(
    runs: Annotated[
        list[str] | None, Argument(help="Ids or MODEL+DEFENSE. Default: all of your runs.")
    ] = None,
    attacks: Annotated[str | None, Option(help="The columns. Default: all that ran.")] = None,
    dataset: Annotated[str | None, Option(help="Only the runs on this dataset.")] = None,
    metric: Annotated[
        str, Option(help="accuracy, real, fake, auc, ap, tpr_at_1_fpr or tpr_at_5_fpr.")
    ] = "accuracy",
    format: Annotated[str, Option(help="markdown, latex or csv.")] = "markdown",
    decimals: int = 1,
    results: o.Results = files.RESULTS,
    published: Annotated[
        bool, Option("--published", help="Show the published runs instead of your own.")
    ] = False,
) -> None:
    """Print a table for a paper: detectors and defenses down, attacks across."""
    flags = {key: value for key, value in locals().items() if key != "runs"}
    print(aigibench.table(*runs or (), **flags), end="")
