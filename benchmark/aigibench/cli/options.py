"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from aigibench.entries.options import parse_options

Model = Annotated[
    str, Option(help="NAME, NAME.TAG, hf:OWNER/REPO, FOLDER, FILE.onnx or FILE.py:FACTORY.")
]
Checkpoint = Annotated[Path | None, Option(help="Weights to use instead of the card's.")]
FakeClass = Annotated[
    list[str] | None, Option(help="The model's fake classes, by name or number, joined by commas.")
]
Returns = Annotated[str | None, Option(help="logits or probabilities, if that is unclear.")]
Defense = Annotated[str, Option(help="NAME or FILE.py:FACTORY.")]
Options = Annotated[
    list[str] | None,
    Option("--option", metavar="KEY=VALUE", help="A setting of the defense. May be repeated."),
]
Dataset = Annotated[str, Option(help="A dataset's name, or the path of your own.")]
Data = Annotated[Path | None, Option(help="A local copy of the named dataset, instead of the Hub.")]
FakeLabel = Annotated[
    str | None, Option(help="The label that means fake, if a table does not say.")
]
SkipBroken = Annotated[bool, Option("--skip-broken", help="Leave out images that cannot be used.")]
Resize = Annotated[
    int | None, Option(help="Scale each image's short side to this, before any crop.")
]
Name = Annotated[str | None, Option(help="What tables call the model of this run.")]
Fresh = Annotated[bool, Option("--fresh", help="Start a new run, even if one could be reused.")]
Crop = Annotated[int | None, Option(help="Crop images to this many pixels square.")]
Protocol = Annotated[
    str | None, Option(help="NAME or FILE.toml. Default: quick on starter, else standard.")
]
N = Annotated[int | None, Option("-n", help="Images to test. Default: the protocol's.")]
Eps = Annotated[str | None, Option(help="The budget, such as 4/255, or 0.5 in L2.")]
Norm = Annotated[str | None, Option(help="linf or l2. Default: linf.")]
Classes = Annotated[str | None, Option(help="both, or fake to leave real images clean.")]
Queries = Annotated[int | None, Option(help="Of the column `queries`, per image. Default: 100.")]
Threshold = Annotated[
    float | None, Option(help="The score above which an image is fake, on the model's own scale.")
]
Fpr = Annotated[
    float | None, Option(help="Set the threshold so that this share of real images is accused.")
]
BatchSize = Annotated[int | None, Option(help="Images per model call.")]
Seed = Annotated[int, Option(help="Seed of all random draws.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Results = Annotated[Path, Option(help="The folder of results.")]
Published = Annotated[bool, Option(help="Show the published rows beside your own.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """A command's `locals()` as the keywords of the function behind it."""
    passed = {key: value for key, value in flags.items() if key not in ("option", "as_json")}
    passed["fake_class"] = ",".join(flags["fake_class"] or ()) or None
    return passed | {"options": parse_options(flags["option"])}
