"""The command line: one thin module per command. Each imports its work only when it runs."""

import logging
import sys
import warnings

import typer

from aigibench.cli import (
    analyze,
    audit,
    check,
    compare,
    detect,
    evaluate,
    leaderboard,
    listing,
    new_defense,
    push,
    query,
    submit,
    sweep,
    table,
    train,
    verify,
)
from aigibench.errors import UserError

app = typer.Typer(
    help="How robust AI-generated-image detectors and their defenses really are.",
    epilog="Start with: aigibench eval --model npr --defense trim",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("eval")(evaluate.command)
app.command("audit")(audit.command)
app.command("detect")(detect.command)
app.command("list")(listing.command)
app.command("train")(train.command)
app.command("sweep")(sweep.command)
app.command("push")(push.command)
app.command("analyze")(analyze.command)
app.command("query")(query.command)
app.command("table")(table.command)
app.command("leaderboard")(leaderboard.command)
app.command("compare")(compare.command)
app.command("new-defense")(new_defense.command)
app.command("check")(check.command)
app.command("submit")(submit.command)
app.command("verify")(verify.command)


class _ToStderr(logging.Handler):
    """Looks `sys.stderr` up each time, because progress bars replace it while they run."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    log = logging.getLogger("aigibench")
    log.setLevel(logging.INFO)
    log.handlers = [_ToStderr()]
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's; ours is higher
    try:
        app(arguments, prog_name="aigibench")
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
