from typing import Annotated

from typer import Argument, Option

import aigibench


def command(
    model: Annotated[str, Argument(help="NAME.TAG, as `aigibench train` printed it.")],
    repo: Annotated[str, Argument(help="OWNER/REPO on the Hugging Face Hub.")],
    public: Annotated[bool, Option("--public", help="Make a new repository public.")] = False,
    licence: Annotated[str | None, Option(help="The licence to state on the card.")] = None,
) -> None:
    """Upload a trained checkpoint and its card to the Hub, privately by default."""
    print(f"Use it with --model {aigibench.push(model, repo, public=public, licence=licence)}")
