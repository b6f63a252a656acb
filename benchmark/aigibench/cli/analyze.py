import contextlib
import sys
from typing import Annotated

from typer import Argument, Option

import aigibench
from aigibench import files, names
from aigibench.cli import options as o


def command(
    kind: Annotated[str, Argument(help="One of those in `aigibench list analyses`.")],
    model: Annotated[list[str], Option(help="As for eval. May be repeated.")],
    defense: Annotated[
        list[str] | None, Option(help="Default: the analysis's own. For smallest, may be repeated.")
    ] = None,
    dataset: o.Dataset = "starter",
    on: Annotated[
        list[str] | None, Option(help="For generators: NAME, NAME=PATH or PATH. May be repeated.")
    ] = None,
    attacks: Annotated[str | None, Option(help="Default: the analysis's own.")] = None,
    epochs: Annotated[int | None, Option(help="For information. Default: 10.")] = None,
    grid: Annotated[
        str | None, Option(help="The budgets of epsilon or smallest, joined by commas.")
    ] = None,
    n: o.N = None,
    protocol: o.Protocol = None,
    eps: o.Eps = None,
    option: o.Options = None,
    checkpoint: o.Checkpoint = None,
    fake_class: o.FakeClass = None,
    returns: o.Returns = None,
    threshold: o.Threshold = None,
    resize: o.Resize = None,
    crop: o.Crop = None,
    data: o.Data = None,
    fake_label: o.FakeLabel = None,
    skip_broken: o.SkipBroken = False,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    batch_size: o.BatchSize = None,
    results: o.Results = files.RESULTS,
) -> None:
    """Run a real-world track or an analysis, and save its table and figure."""
    flags = {key: value for key, value in o.keywords(locals()).items() if value is not None}
    names.find("analysis", kind)
    with contextlib.redirect_stdout(sys.stderr):  # a user's model may print
        found = aigibench.analyze(**flags, progress=True)

    from aigibench.report import tables
    from aigibench.report.text import percent

    if "accuracy" in found.table:
        shown = found.table.drop(columns=["analysis_id", "run_id"])
        for name in ("accuracy", "low", "high", "real", "fake"):
            shown[name] = shown[name].map(percent)
        shown["eps"] = (255 * shown["eps"]).map("{:.3g}/255".format)
        shown, always = shown.round(1), ("accuracy", "median_psnr")
        varying = [c for c in shown if shown[c].nunique(dropna=False) > 1 or c in always]
        tables.console().print(tables.table(varying, shown[varying].fillna("-").values))
    print(f"Saved {found.path}, and the figure beside it as .png and .pdf.")
