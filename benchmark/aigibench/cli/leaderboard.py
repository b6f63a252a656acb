import re
from pathlib import Path
from typing import Annotated

from typer import Option

from aigibench import files
from aigibench.cli import options as o
from aigibench.errors import UserError


def command(
    results: o.Results = files.RESULTS,
    published: o.Published = True,
    output: Annotated[Path | None, Option(help="Write to this file instead of printing.")] = None,
    site: Annotated[Path | None, Option(help="Write a static site into this folder.")] = None,
    repository: Annotated[
        str, Option(help="With --site: the repository's web address, for links to its files.")
    ] = "",
    write: Annotated[
        bool, Option("--write", help="In a clone: render leaderboards/ from its own results.")
    ] = False,
    check: Annotated[bool, Option("--check", help="Fail if --write would change a file.")] = False,
) -> None:
    """Render your results and the published ones, as Markdown or as a site."""
    from aigibench.report import markdown

    beside = files.PUBLISHED if published else None
    if sum(map(bool, (output, site, write, check))) > 1:
        raise UserError("Give one of --output, --site, --write and --check.")
    if repository and not (site and re.fullmatch(r"https?://[\w.:-]+/[\w./~-]+", repository)):
        raise UserError("--repository goes with --site, and is such as https://HOST/OWNER/NAME.")
    if (write or check) and not (files.BOARDS / "results").is_dir():
        raise UserError(
            f"There is no {files.BOARDS / 'results'}. Run this in a clone of aigibench."
        )
    if write:
        markdown.write(files.BOARDS)
    elif check:
        if stale := markdown.changes(files.BOARDS):
            listed = ", ".join(map(str, stale))
            raise UserError(f"Out of date: {listed}. Run `aigibench leaderboard --write`.")
    elif site:
        from aigibench.report.site import write as write_site

        print(f"Open {write_site(site, results, beside, repository.rstrip('/'))}")
    elif output:
        files.write_text(output, markdown.render(results, beside))
    else:
        print(markdown.render(results, beside), end="")
