"""The leaderboard as Markdown, from the `leaderboard` view."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from aigibench.columns import REPLAYED
from aigibench.diagnostics.flags import EXPLANATIONS
from aigibench.report.text import budget, percent, span
from aigibench.results import sql

Entry = dict[str, Any]

_INTRO = """# Leaderboard

Accuracy in percent. **Worst case** counts an image only if every ranking attack fails on it, and is
the number that holds. Replayed attacks were crafted without knowing the defense. A constant guess
scores 50."""


def escape(text: str) -> str:
    """Users' names stay text: no markup, link, formula or new cell."""
    return re.sub(
        r"[\\`*_\[\]<>|&~$#!@]|:(?=//)", lambda m: f"&#{ord(m[0])};", " ".join(text.split())
    )


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _who(entry: Entry) -> list[str]:
    return [escape(entry["model"]), escape(entry["defense"])]


def _worst_case(entry: Entry) -> str:
    if entry["worst_case"] is None:
        return "-"
    lower = entry["best_known"] < entry["worst_case"]
    known = f", best known {percent(entry['best_known'])}" if lower else ""
    return f"**{percent(entry['worst_case'])}** ({span(entry['low'], entry['high'])}){known}"


def _tables(entries: list[Entry], lead: str, leads: list[object]) -> list[str]:
    main = _table(
        [
            lead,
            "model",
            "defense",
            "worst case (95% CI)",
            "real / fake",
            "clean",
            "ms/image",
            "flags",
            "run",
        ],
        (
            [
                first,
                *_who(e),
                _worst_case(e),
                f"{percent(e['real'])} / {percent(e['fake'])}",
                percent(e["clean"]),
                f"{e['inference_ms']:.2g}",
                escape(", ".join(e["flags"])),
                escape(e["run_id"][:8]),
            ]
            for first, e in zip(leads, entries, strict=True)
        ),
    )
    attacks = _table(
        ["model", "defense", *REPLAYED, "adaptive", "run"],
        (
            [
                *_who(e),
                *(percent(e[name]) for name in (*REPLAYED, "adaptive")),
                escape(e["run_id"][:8]),
            ]
            for e in entries
        ),
    )
    return [main, "By attack; all but `adaptive` are replayed:", attacks]


def render(results: str | Path) -> str:
    entries = sql.fetch("FROM leaderboard", results).to_pylist()
    blocks = [_INTRO]
    for (dataset, protocol), group in groupby(entries, lambda e: (e["dataset"], e["protocol"])):
        board = list(group)
        blocks.append(f"## {escape(dataset)}, {escape(protocol)} protocol")
        if ranked := [e for e in board if e["rank"]]:
            blocks += _tables(ranked, "rank", [e["rank"] for e in ranked])
        if others := [e for e in board if not e["rank"]]:
            blocks.append("### Not ranked\n\nFewer images, other settings, or no worst case.")
            settings: list[object] = [
                f"n={e['n']}, {budget(e['eps'])}" + (f", seed {e['seed']}" if e["seed"] else "")
                for e in others
            ]
            blocks += _tables(others, "settings", settings)
    if raised := sorted({flag for e in entries for flag in e["flags"]} & EXPLANATIONS.keys()):
        blocks += ["## Flags", "\n".join(f"- `{flag}`: {EXPLANATIONS[flag]}" for flag in raised)]
    return "\n\n".join(blocks) + "\n"
