"""Results in the terminal."""

from statistics import fmean

from rich.console import Console

from aigibench import columns
from aigibench.columns import ADAPTIVE, BEST_KNOWN, CLEAN, PAPER_MEAN, REPLAYED, WORST_CASE
from aigibench.report import tables
from aigibench.report.text import milliseconds, percent, span
from aigibench.results import budget
from aigibench.results.flags import EXPLANATIONS
from aigibench.results.result import Result
from aigibench.threat_model import format_eps

_BAR = 8


def heading(result: Result) -> str:
    run = result.run
    return (
        f"{run.model} with defense {run.defense} on {run.dataset}: {result.n} images, "
        f"{run.protocol} protocol, {budget.label(run)}"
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
        ("no weights", columns.LADDER),
        ("replayed", REPLAYED),
        ("degraded", [name for name in found if columns.degraded(name)]),
        ("knows defense", [name for name, c in columns.DECLARED.items() if c.knows == "defense"]),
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
    if ranked := result.metrics:
        cells = ([name, *map(percent, each)] for name, each in ranked.items())
        console.print(tables.table(["", "AUC", "AP", "TPR at 1% FPR", "TPR at 5% FPR"], cells))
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
    if result.clean_all:
        total = result.clean_all
        notes.append(
            f"On all {total.n} images, clean accuracy is {percent(total.accuracy)}% "
            f"(real {percent(total.real)}, fake {percent(total.fake)}). -n sets the attacked ones."
        )
    if unattacked := [
        a for a in result.unattacked if a != WORST_CASE or "blind" not in result.flags
    ]:
        notes.append(
            f"No number for {', '.join(unattacked)}: the model gives these attacks no "
            "gradient to follow"
            + (", so the images that they left prove nothing." if result.calls is None else ".")
        )
    if result.calls is not None:
        notes.append(f"The model is a black box, and was sent {result.calls:,} images.")
    elif WORST_CASE not in (*accuracy, *result.unattacked):
        notes.append("No worst_case: it needs pgd and adaptive, or --attacks worst_case.")
    elif (
        WORST_CASE in accuracy
        and replayed
        and (gap := accuracy[replayed[0]] - accuracy[WORST_CASE]) >= 0.01
    ):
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
        notes.append(f"C&W has no budget. Median L2 distance: {', '.join(norms)}.")
    if columns.SMALLEST in accuracy:
        found_psnr = result.median_psnr
        size = f"a median PSNR of {found_psnr:.1f} dB" if found_psnr else "not been found for most"
        notes.append(f"The smallest 8-bit change that flips an image has {size}.")
    for name, change in result.distortion.items():
        sizes = f"L-inf {format_eps(change['linf'])}, L2 {change['l2']:.3f}"
        notes.append(f"{name} ran on {change['model']}. Median change: {sizes}.")
    if found := result.challenge:
        notes.append(
            f"Challenge: {found['images']} images, {found['in_ball']} inside the ball, "
            f"{found['wrong']} of those called wrong, {found['new']} of them for the first time."
        )
    cost = f"Inference takes {milliseconds(result.run.inference_ms)} per image."
    if "unbalanced" in result.flags:
        fakes = fmean(row.label for row in result.rows if row.attack == CLEAN)
        means = (
            f"{t.attack} {percent((t.real + t.fake) / 2)}"
            for t in result.totals.values()
            if t.attack != BEST_KNOWN and t.real is not None and t.fake is not None
        )
        notes.append(f"With equal weight on real and fake: {', '.join(means)}.")
        cost = f"A constant guess scores {percent(max(fakes, 1 - fakes))}%. {cost}"
    notes.append(
        cost
        if {"one-class", "unbalanced"} & {*result.flags}
        else f"A constant guess scores 50%. {cost}"
    )
    if result.run.skipped:
        notes.append(f"Skipped {result.run.skipped} broken images.")
    return notes + [f"Flag {flag}: {EXPLANATIONS[flag]}" for flag in result.flags]
