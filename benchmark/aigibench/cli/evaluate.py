import contextlib
import json
import sys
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
    option: o.Options = None,
    data: o.Data = None,
    fake_label: o.FakeLabel = None,
    skip_broken: o.SkipBroken = False,
    crop: o.Crop = None,
    protocol: Annotated[
        str | None, Option(help="NAME or FILE.toml. Default: quick on starter, else standard.")
    ] = None,
    attacks: Annotated[
        str | None,
        Option(help=f"Some of {', '.join(columns.ALL)}, joined by commas. Default: all."),
    ] = None,
    n: Annotated[int | None, Option("-n", help="Images to test. Default: the protocol's.")] = None,
    eps: Annotated[str | None, Option(help="The L-inf budget, such as 4/255.")] = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    batch_size: Annotated[int | None, Option(help="Images per model call.")] = None,
    shard: Annotated[str | None, Option(help="I/N: only every Nth image, from the Ith.")] = None,
    results: o.Results = files.RESULTS,
    dry_run: Annotated[bool, Option("--dry-run", help="Check all inputs; attack nothing.")] = False,
    as_json: o.Json = False,
) -> None:
    """Attack a detector and its defense, and report the accuracy that holds."""
    wanted, settings = columns.parse(attacks), o.parse_options(option)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # a user's model may print
            result = aigibench.evaluate(
                model,
                defense,
                dataset,
                checkpoint=checkpoint,
                fake_class=fake_class,
                options=settings,
                data=data,
                fake_label=fake_label,
                skip_broken=skip_broken,
                crop=crop,
                protocol=protocol,
                attacks=wanted,
                n=n,
                eps=eps,
                seed=seed,
                device=device,
                batch_size=batch_size,
                shard=shard,
                results=results,
                dry_run=dry_run,
                progress=True,
            )
    except KeyboardInterrupt:
        print("Stopped. Finished work is saved; the same command resumes.", file=sys.stderr)
        raise

    from aigibench.report import tables, terminal

    if as_json:
        print(json.dumps(result.to_dict()))
    elif dry_run:
        print(f"{terminal.heading(result)}\nRun {result.run_id} would compute {', '.join(wanted)}.")
    else:
        terminal.show(result, tables.console())
        print(f"Saved as run {result.run_id} in {results}.")
    if result.notice:
        print(result.notice, file=sys.stderr if as_json else sys.stdout)
