from typing import Annotated

from typer import Argument, Exit, Option

from aigibench.cli import options as o


def command(
    runs: Annotated[list[str] | None, Argument(help="Ids or MODEL+DEFENSE. Default: all.")] = None,
    base: Annotated[
        str | None, Option(help="Check what changed since this git ref, as for a pull request.")
    ] = None,
    sample: Annotated[
        int, Option(help="Images to attack for each column that sets no rank. With 0, none run.")
    ] = 32,
    device: o.Device = "auto",
) -> None:
    """Check the rows in leaderboards/ against their records, the code and a fresh attack."""
    from aigibench.progress import with_lines
    from aigibench.submission.verification import verify

    rejected = False
    for found in with_lines(
        verify(runs or (), base=base, sample=sample, device=device), "verifying"
    ):
        rejected |= bool(found.faults)
        verdict = (
            f"REJECTED {found.subject}" if found.faults else f"ok {found.subject} ({found.checked})"
        )
        print("\n  ".join([verdict, *found.faults]), flush=True)
    if rejected:
        raise Exit(1)
