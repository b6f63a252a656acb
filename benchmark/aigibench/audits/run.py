"""Evaluate each detector as far as it allows, and write the page."""

import base64
import io
import logging
import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from aigibench import files
from aigibench.audits.findings import RUNGS, Example, Findings
from aigibench.columns import CLEAN, WORST_CASE
from aigibench.engine.prepare import prepare
from aigibench.entries.entry import ModelSpec
from aigibench.errors import UserError, blaming, check_keywords
from aigibench.evaluation import evaluate
from aigibench.progress import quietly
from aigibench.results.image_export import ImageExport
from aigibench.results.result import Result
from aigibench.wrappers.public import Unavailable

log = logging.getLogger(__name__)

_ATTACKED, _EXAMPLES, _THUMBNAIL = 200, 2, 256
_MARK = '<meta name="generator" content="aigibench audit">'
_BLACK_BOX = "This detector only gives answers, so its weights cannot be attacked here."
_BLIND = "The attacks could not follow how this detector decides, so their failure proves nothing."


def _picture(path: Path) -> str:
    """Without loss, since compression would hide or add the changes that it is meant to show."""
    with Image.open(path) as image:
        image.thumbnail((_THUMBNAIL, _THUMBNAIL))
        image.save(file := io.BytesIO(), "WEBP", lossless=True)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def _examples(run: Callable[..., Result], attacked: Result) -> dict[str, list[Example]]:
    """The first fakes, not picked ones. Results hold no images, so these are attacked again."""
    fakes = sorted({row.position for row in attacked.rows if row.label})[:_EXAMPLES]
    rungs, found = [rung for rung in RUNGS if rung in attacked.totals], dict[str, list[Example]]()
    with tempfile.TemporaryDirectory() as folder, quietly():
        shown = run(
            attacks=rungs, n=fakes[-1] + 1, save_images=folder, results=folder, progress=False
        )
        export = ImageExport(Path(folder, shown.run_id), "")
        rows = (row for row in shown.rows if row.label and row.attack in rungs)
        for row in sorted(rows, key=lambda row: (row.position, rungs.index(row.attack))):
            picture = _picture(export.path(row).with_suffix(".png"))
            found.setdefault(row.image, []).append(Example(row.attack, picture, row.correct > 0.5))
    return found


def _findings(run: Callable[..., Result], n: int | None) -> Findings:
    clean = run(attacks=CLEAN, n=n)
    if {row.label for row in clean.rows} != {0, 1}:
        raise UserError("An audit needs both real and fake images.")
    size, rungs, reasons = n or min(clean.n, _ATTACKED), list(RUNGS), {}
    with quietly() if clean.calls is None else nullcontext():  # a black box's calls are stated
        try:
            attacked = run(attacks=rungs, n=size)
        except Unavailable as error:  # its text may name the user's folders
            reasons = dict.fromkeys(("transfer", "queries"), error.reason)
            log.error("%s", error)
            attacked = run(attacks=[rung for rung in rungs if rung not in reasons], n=size)
    if WORST_CASE not in attacked.totals:
        reasons[WORST_CASE] = _BLIND if clean.calls is None else _BLACK_BOX
    return Findings(clean, attacked, reasons, _examples(run, attacked))


def audit(
    model: ModelSpec | Sequence[ModelSpec],
    dataset: Any = "starter",
    output: str | Path = "report.html",
    *,
    defense: Any = "none",
    n: int | None = None,
    results: str | Path = files.RESULTS,
    progress: bool = False,
    **settings: Any,
) -> list[Findings]:
    """The keywords are the flags of `aigibench audit`. Only fake images are attacked."""
    check_keywords(settings, audit, prepare)
    path = Path(output).expanduser()
    with blaming(f"Cannot write {output}"):
        if path.exists() and _MARK.encode() not in path.read_bytes():
            raise UserError(f"{output} exists, and is not an audit. Choose another --output.")
        path.parent.mkdir(parents=True, exist_ok=True)
    usual: dict[str, Any] = {"classes": "fake", "results": results, "progress": progress} | settings
    models: Any = model if isinstance(model, list | tuple) else [model]
    found = [_findings(partial(evaluate, one, defense, dataset, **usual), n) for one in models]
    names = [each.name for each in found]
    found = [
        replace(each, number=f" #{names[: i + 1].count(each.name)}" * (names.count(each.name) > 1))
        for i, each in enumerate(found)
    ]
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    files.write_text(path, template.render(detectors=found, rungs=RUNGS))
    return found
