"""A sweep's outcomes in the terminal."""

from collections.abc import Sequence

from aigibench.columns import CLEAN, WORST_CASE
from aigibench.report import tables
from aigibench.report.text import duration, percent
from aigibench.sweeps.work import Outcome


def show(outcomes: Sequence[Outcome], dry_run: bool) -> None:
    def cells(o: Outcome) -> list[object]:
        if dry_run:
            return [*map(duration, o.seconds)] if o.seconds else ["failed", ""]
        scores = (percent((o.accuracy or {}).get(name)) for name in (CLEAN, WORST_CASE))
        return [*scores, "failed" if o.error else o.run_id]

    headers = ["at best", "at worst"] if dry_run else [CLEAN, WORST_CASE, "run"]
    rows = ([o.command.removeprefix("aigibench "), o.n, *cells(o)] for o in outcomes)
    screen = tables.console()
    screen.print(tables.table(["entry", "n", *headers], rows))
    if dry_run:
        best, worst = (sum(o.seconds[i] for o in outcomes if o.seconds) for i in (0, 1))
        screen.print(
            f"On this device: {duration(best)} if every image falls to the first attacks, and "
            f"{duration(worst)} if every image survives them all."
        )
        if any("sdiff" in o.command for o in outcomes):
            screen.print("That leaves out the diffusion models of the sdiff columns.")
    for o in (o for o in outcomes if o.error):
        screen.print(f"Failed: {o.command}\n  {o.error}")
