import shlex
from typing import Annotated

from typer import Option

import aigibench
from aigibench.cli import options as o


def command(
    model: Annotated[str, Option(help="A detector's NAME, hf:OWNER/REPO or FILE.py:FACTORY.")],
    defense: Annotated[str, Option(help="A training-time defense.")] = "none",
    option: o.Options = None,
    dataset: o.Dataset = "starter",
    data: o.Data = None,
    tag: Annotated[
        str | None, Option(help="Save as MODEL.TAG. Default: the dataset's name.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Default: 10.")] = None,
    batch_size: Annotated[int | None, Option(help="Default: 128 up to 64 px, else 32.")] = None,
    lr: Annotated[
        float | None, Option(help="The peak learning rate. Default: the detector's.")
    ] = None,
    weight_decay: Annotated[float | None, Option(help="Default: the detector's.")] = None,
    optimizer: Annotated[str | None, Option(help="adamw or muon. Default: the detector's.")] = None,
    average: Annotated[
        float | None,
        Option(help="Average the weights over this share of the run. Default: the detector's."),
    ] = None,
    seed: o.Seed = 0,
    crop: o.Crop = None,
    n: Annotated[int | None, Option("-n", help="Train on this many images only.")] = None,
    scratch: Annotated[
        bool, Option("--scratch", help="Never start from ImageNet weights.")
    ] = False,
    fake_class: o.FakeClass = None,
    returns: o.Returns = None,
    half: Annotated[bool, Option("--half", help="Store the weights in float16.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace MODEL.TAG if it exists.")
    ] = False,
    fake_label: o.FakeLabel = None,
    skip_broken: o.SkipBroken = False,
    device: o.Device = "auto",
) -> None:
    """Train a detector. The same command resumes a stopped run."""
    flags = {key: value for key, value in o.keywords(locals()).items() if value is not None}
    name = aigibench.train(**flags, progress=True)
    weights = f"{shlex.quote(model)} --checkpoint " if name.endswith(".safetensors") else ""
    flag = f" --defense {defense}" if defense != "none" else ""
    print(f"Use it with --model {weights}{shlex.quote(name)}{flag}")
