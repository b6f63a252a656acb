from typing import Annotated

from typer import Argument

from aigibench.cli import options as o
from aigibench.entries.options import parse_options


def command(
    defense: Annotated[str, Argument(help="NAME or FILE.py:FACTORY.")],
    model: o.Model = "npr",
    option: o.Options = None,
) -> None:
    """Test in seconds that a defense keeps the contract."""
    from aigibench.submission.contract import check

    for line in check(defense, model, parse_options(option)):
        print(line)
    print(f"{defense} can be evaluated.")
