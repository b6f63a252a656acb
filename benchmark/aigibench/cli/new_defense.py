from typing import Annotated

from typer import Argument


def command(name: Annotated[str, Argument(help="Such as my-defense.")]) -> None:
    """Write a working defense for you to edit."""
    from aigibench.submission.template import new_defense

    path, defense = new_defense(name)
    print(f"Wrote {path}. Edit it, then run:\n  aigibench check {defense}")
    print(f"  aigibench eval --model npr --defense {defense}")
