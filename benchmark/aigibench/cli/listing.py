import ast
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument

from aigibench import columns, files, names
from aigibench.cli import options as o
from aigibench.errors import read_toml, unknown

Listing = list[dict[str, str]]


def _summary(path: Path) -> str:
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]


def _code(kind: str) -> Listing:
    return [{"name": name, "about": _summary(path)} for name, path in names.available(kind).items()]


def _defenses() -> Listing:
    needs = {True: "needed", False: "-"}
    return [row | {"training": needs[names.is_trained(row["name"])]} for row in _code("defense")]


def _files(kind: str, *keys: str) -> Listing:
    found = {name: read_toml(path) for name, path in names.available(kind).items()}
    return [
        {"name": name} | {key: file.get(key, "") for key in keys} for name, file in found.items()
    ]


def _models() -> Listing:
    rows = []
    for name, path in names.available("checkpoint").items():
        card = read_toml(path)
        if {"repo", "github"} & card["weights"].keys():
            where = "download"
        elif "url" in card["weights"]:
            where = "download by hand"
        else:
            where = "ship" if path.is_relative_to(files.ZOO) else "trained here"
        about = {key: card.get(key, "") for key in ("training_data", "licence", "source")}
        rows.append({"name": name, "weights": where} | about)
    with_weights = {row["name"].partition(".")[0] for row in rows}
    for name in names.available("detector").keys() - with_weights:
        about = {"training_data": "-", "licence": "-", "source": "aigibench train"}
        rows.append({"name": name, "weights": "must be trained"} | about)
    return sorted(rows, key=lambda row: row["name"])


def _attacks() -> Listing:
    about = {
        name: column.summary + "; replayed from the bare detector" * (name in columns.REPLAYED)
        for name, column in columns.DECLARED.items()
    }
    about[columns.WORST_CASE] = f"right under all of {', '.join(columns.RANKING)}"
    return [{"name": name, "about": text} for name, text in about.items()]


_KINDS: dict[str, Callable[[], Listing]] = {
    "detectors": lambda: _code("detector"),
    "models": _models,
    "defenses": _defenses,
    "datasets": lambda: _files("dataset", "description", "licence"),
    "protocols": lambda: _files("protocol", "description"),
    "attacks": _attacks,
    "analyses": lambda: _code("analysis"),
}


def command(
    kind: Annotated[str | None, Argument(help=f"One of {', '.join(_KINDS)}. Default: all.")] = None,
    as_json: o.Json = False,
) -> None:
    """Show the models, defenses, datasets, protocols, attacks and analyses."""
    if kind is not None and kind not in _KINDS:
        raise unknown("list", kind, _KINDS)
    listings = {name: _KINDS[name]() for name in ([kind] if kind else _KINDS)}
    if as_json:
        print(json.dumps(listings[kind] if kind else listings))
        return

    from aigibench.report import tables

    for title, rows in listings.items():
        headers = [key.replace("_", " ") for key in rows[0]]
        table = tables.table(headers, (list(row.values()) for row in rows), title)
        table.columns[0].no_wrap = True
        tables.console().print(table)
