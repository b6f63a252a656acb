import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import aigibench
from aigibench import files
from aigibench.cli import options as o


def command(
    paths: Annotated[list[Path], Argument(help="Image files, or folders of them.")],
    model: o.Model,
    defense: o.Defense = "none",
    checkpoint: o.Checkpoint = None,
    fake_class: o.FakeClass = None,
    returns: o.Returns = None,
    threshold: o.Threshold = None,
    option: o.Options = None,
    dataset: Annotated[
        str | None, Option(help="Use the weights for this dataset, and calibrate on its images.")
    ] = None,
    data: o.Data = None,
    resize: o.Resize = None,
    crop: o.Crop = None,
    skip_broken: o.SkipBroken = False,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Say whether images are real or fake. A logit above 0 means fake."""
    flags = o.keywords(locals())
    with contextlib.redirect_stdout(sys.stderr):  # a user's model may print
        answers = aigibench.detect(**flags, progress=True)
    if as_json:
        print(json.dumps(answers))
        return
    for answer in answers:
        verdict = "fake" if answer["logit"] > 0 else "real"
        print(f"{verdict} {answer['logit']:9.3f}  {files.readable(answer['path'])}")
