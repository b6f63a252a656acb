import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import aigibench
from aigibench import columns, files
from aigibench.cli import options as o


def command(
    model: o.Model,
    defense: o.Defense = "none",
    dataset: o.Dataset = "starter",
    checkpoint: o.Checkpoint = None,
    fake_class: o.FakeClass = None,
    returns: o.Returns = None,
    threshold: o.Threshold = None,
    fpr: o.Fpr = None,
    option: o.Options = None,
    data: o.Data = None,
    fake_label: o.FakeLabel = None,
    skip_broken: o.SkipBroken = False,
    resize: o.Resize = None,
    crop: o.Crop = None,
    protocol: o.Protocol = None,
    attacks: Annotated[
        str | None,
        Option(
            help=f"Some of {', '.join(columns.ALL)}, joined by commas. Default: the protocol's."
        ),
    ] = None,
    n: o.N = None,
    eps: o.Eps = None,
    norm: o.Norm = None,
    classes: o.Classes = None,
    queries: o.Queries = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    batch_size: o.BatchSize = None,
    shard: Annotated[str | None, Option(help="I/N: only every Nth image, from the Ith.")] = None,
    name: o.Name = None,
    fresh: o.Fresh = False,
    results: o.Results = files.RESULTS,
    save_images: Annotated[
        Path | None, Option(help="Save the attacked images, and a picture of some, in this folder.")
    ] = None,
    challenge: Annotated[
        Path | None, Option(help="Also judge the adversarial images in this folder.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check all inputs; attack nothing.")] = False,
    as_json: o.Json = False,
) -> None:
    """Attack a detector and its defense, and report the accuracy that holds."""
    flags = o.keywords(locals())
    if attacks is not None:
        columns.parse(attacks)  # before torch is imported
    try:
        with contextlib.redirect_stdout(sys.stderr):  # a user's model may print
            result = aigibench.evaluate(**flags, progress=True)
    except KeyboardInterrupt:
        print("Stopped. Finished work is saved; the same command resumes.", file=sys.stderr)
        raise

    from aigibench.report import tables, terminal

    if as_json:
        print(json.dumps(result.to_dict()))
    elif dry_run:
        print(terminal.heading(result))
        print(f"Run {result.run_id} would compute {', '.join(result.attacks)}.")
    else:
        terminal.show(result, tables.console())
        print(f"Saved as run {result.run_id} in {results}.")
    if save_images and not dry_run:
        print(
            f"Images are in {save_images / result.run_id}. Each .npy file has the stored verdict, "
            "and each PNG the one after rounding (correct_8bit).",
            file=sys.stderr,
        )
    if result.notice:
        print(result.notice, file=sys.stderr if as_json else sys.stdout)
