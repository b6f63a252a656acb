"""Results in the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from aigibench import columns
from aigibench.columns import ADAPTIVE, BEST_KNOWN, CLEAN, PAPER_MEAN, REPLAYED, WORST_CASE
from aigibench.diagnostics.flags import EXPLANATIONS
from aigibench.report import tables
from aigibench.report.text import budget, duration, percent, span
from aigibench.results.result import Result

if TYPE_CHECKING:
    from aigibench.sweeps.work import Outcome

_BAR = 8


def heading(result: Result) -> str:
    run = result.run
    return (
        f"{run.model} with defense {run.defense} on {run.dataset}: {result.n} images, "
        f"{run.protocol} protocol, L-inf {budget(run.eps)}"
    )


def show(result: Result, console: Console) -> None:
    found = dict(result.totals)
    if BEST_KNOWN in found and found[BEST_KNOWN].accuracy == found[WORST_CASE].accuracy:
        del found[BEST_KNOWN]
    table = tables.table(["", "", "accuracy", "", "95% CI", "real", "fake"], [])
    for column in table.columns[2:]:
        column.justify = "right" if column.header else "left"
    block = "#" if console.options.ascii_only else "█"
    for section, members in (
        ("no attack", [CLEAN]),
        ("replayed", [*REPLAYED, *columns.DIFFUSION]),
        ("degraded", [name for name in found if columns.degraded(name)]),
        ("knows defense", [*columns.ZOU, ADAPTIVE]),
        ("what holds", [WORST_CASE, BEST_KNOWN]),
    ):
        for i, total in enumerate(found[name] for name in members if name in found):
            table.add_row(
                "" if i else section,
                total.attack,
                percent(total.accuracy),
                block * round(_BAR * total.accuracy),
                span(total.low, total.high),
                percent(total.real),
                percent(total.fake),
                style="bold" if total.attack == WORST_CASE else None,
            )
    console.print(heading(result), style="bold")
    console.print(table)
    if generators := result.generators:
        shown = [name for name in (CLEAN, "pgd", "aa", ADAPTIVE, WORST_CASE) if name in found]
        rows = (
            [name or "-", each[CLEAN].n, *(percent(each[column].accuracy) for column in shown)]
            for name, each in generators.items()
        )
        console.print(tables.table(["generator", "n", *shown], rows))
    for line in _notes(result):
        console.print(line)


def _notes(result: Result) -> list[str]:
    notes, accuracy = [], result.accuracy
    replayed = [name for name in ("pgd", *REPLAYED) if name in accuracy]
    if WORST_CASE not in accuracy:
        notes.append(
            "No worst_case: it needs pgd, adapt1, aa and adaptive, or --attacks worst_case."
        )
    elif replayed and (gap := accuracy[replayed[0]] - accuracy[WORST_CASE]) >= 0.01:
        notes.append(
            f"Replayed {replayed[0]} leaves {percent(accuracy[replayed[0]])}%, but "
            f"{percent(accuracy[WORST_CASE])}% holds in the worst case: "
            f"a gap of {percent(gap)} points."
        )
    if result.paper_mean is not None:
        names = ", ".join(PAPER_MEAN)
        notes.append(f"Mean of {names}, as papers report it: {percent(result.paper_mean)}%.")
    norms = [
        f"{name} {total.median_l2:.3f}"
        for name, total in result.totals.items()
        if name in ("cw", "adapt2") and total.median_l2
    ]
    if norms:
        notes.append(f"C&W has no L-inf limit. Median L2 distance: {', '.join(norms)}.")
    for name, change in result.distortion.items():
        sizes = f"L-inf {budget(change['linf'])}, L2 {change['l2']:.3f}"
        notes.append(f"{name} ran on {change['model']}. Median change: {sizes}.")
    if found := result.challenge:
        notes.append(
            f"Challenge: {found['images']} images, {found['in_ball']} inside the ball, "
            f"{found['wrong']} of those called wrong, {found['new']} of them for the first time."
        )
    cost = f"Inference takes {result.run.inference_ms:.2g} ms per image."
    notes.append(cost if "one-class" in result.flags else f"A constant guess scores 50%. {cost}")
    if result.run.skipped:
        notes.append(f"Skipped {result.run.skipped} broken images.")
    return notes + [f"Flag {flag}: {EXPLANATIONS[flag]}" for flag in result.flags]


def show_sweep(outcomes: Sequence["Outcome"], dry_run: bool) -> None:
    def cells(o: "Outcome") -> list[object]:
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
