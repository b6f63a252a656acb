from pathlib import Path
from typing import Annotated

from typer import Option

from aigibench import files
from aigibench.cli import options as o


def command(
    results: o.Results = files.RESULTS,
    output: Annotated[Path | None, Option(help="Write to this file instead of printing.")] = None,
) -> None:
    """Render the results as a Markdown leaderboard."""
    from aigibench.report import markdown

    text = markdown.render(results)
    if output is None:
        print(text, end="")
        return
    with files.atomic(output) as scratch:
        scratch.write_text(text, encoding="utf-8")
