import contextlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import aigibench
from aigibench import files
from aigibench.cli import options as o


def command(
    model: Annotated[list[str], Option(help="As for eval. May be repeated.")],
    dataset: o.Dataset = "starter",
    output: Annotated[Path, Option(help="The page to write.")] = Path("report.html"),
    n: Annotated[
        int | None, Option("-n", help="Images to use. Default: all, of which 200 for the attacks.")
    ] = None,
    defense: o.Defense = "none",
    option: o.Options = None,
    checkpoint: o.Checkpoint = None,
    fake_class: o.FakeClass = None,
    returns: o.Returns = None,
    threshold: o.Threshold = None,
    fpr: o.Fpr = None,
    resize: o.Resize = None,
    crop: o.Crop = None,
    data: o.Data = None,
    fake_label: o.FakeLabel = None,
    skip_broken: o.SkipBroken = False,
    eps: o.Eps = None,
    queries: o.Queries = None,
    device: o.Device = "auto",
    batch_size: o.BatchSize = None,
    results: o.Results = files.RESULTS,
) -> None:
    """Test detectors on your own photos, and write a report that anyone can read."""
    flags = o.keywords(locals())
    with contextlib.redirect_stdout(sys.stderr):  # a user's model may print
        findings = aigibench.audit(**flags, progress=True)
    for found in findings:
        print(f"{found.name}: {' '.join(found.verdict)}")
    print(f"Saved {output}. It shows some of the images, so share it as you would share those.")
