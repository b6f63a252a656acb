"""An entry's page: all of its numbers, where they came from, and how to get them again."""

import json
from collections.abc import Iterator

from aigibench import columns
from aigibench.report.boards import Board, score
from aigibench.report.catalog import BoardRow
from aigibench.report.pages import Block, Cell, Commands, Heading, Page, Table, Text
from aigibench.report.text import duration, span
from aigibench.results.flags import EXPLANATIONS
from aigibench.results.origin import WEIGHTS
from aigibench.threat_model import format_eps


def _numbers(e: BoardRow) -> Table:
    rows = [
        [
            Cell(t["attack"], strong=t["attack"] == columns.WORST_CASE),
            Cell(str(t["n"]), t["n"]),
            score(t["accuracy"], f"({span(t['low'], t['high'])})"),
            *(score(t[key]) for key in ("real", "fake", "accuracy_8bit")),
            Cell(f"{t['median_l2']:.3f}" if t["median_l2"] else "-", t["median_l2"]),
        ]
        for t in (e["totals"][name] for name in columns.ordered(e["totals"]))
    ]
    return Table(
        ["column", "n", "accuracy (95% CI)", "real", "fake", "in 8 bits", "median L2"], rows
    )


def _provenance(e: BoardRow, board: Board) -> Table:
    calibration = json.loads(e["calibration"])
    facts = {
        "weights": f"{WEIGHTS.get(e['weights'], 'Unknown.')} Hash {e['model_hash']}.",
        "weights' sha256": e["weights_sha256"],
        "code": ", ".join(
            v for v in (e["model_version"], e["defense_version"]) if v and v != "none"
        ),
        "source": e["source"],
        "licence": e["licence"],
        "defense": f"{e['defense']}, hash {e['defense_hash']}",
        "calibration": calibration is not None and json.dumps(calibration),
        "images": f"{e['dataset']}, {e['preprocess']}, hash {e['images_hash']}",
        "protocol": f"{e['protocol']} version {e['protocol_version']}, hash {e['protocol_hash']}, "
        f"L-inf {format_eps(e['eps'])}, seed {e['seed']}",
        "hardware": e["hardware"],
        "inference": f"{e['inference_ms']:.3g} ms per image",
        "wall time": duration(e["seconds"]),
        "versions": ", ".join(" ".join(pair) for pair in json.loads(e["versions"]).items()),
        "date": f"{e['updated']:%Y-%m-%d}",
        "run": e["run_id"],
    }
    rows = [[Cell("board"), Cell(board.title, link=board.path)]]
    return Table([], rows + [[Cell(key), Cell(fact)] for key, fact in facts.items() if fact])


def _repeating(e: BoardRow) -> Iterator[Block]:
    by_size: dict[int, list[str]] = {}
    for name in columns.ordered(e["totals"].keys() - {columns.BEST_KNOWN}):
        by_size.setdefault(e["totals"][name]["n"], []).append(name)
    lines = [
        f"{e['command']} -n {n} --attacks {','.join(attacks)}"
        for n, attacks in sorted(by_size.items(), reverse=True)
    ]
    yield Heading("Reproduce")
    yield Commands([e["training"], *lines] if e["weights"] == "recipe" and e["training"] else lines)
    if e["weights"] != "recipe" and e["training"]:
        yield Text("The weights came from:")
        yield Commands([e["training"]])
    if e["worst_case"]:
        yield Text("To challenge it with a folder of your own adversarial images:")
        yield Commands([f"{e['command']} -n {e['n']} --challenge FOLDER"])


def page(e: BoardRow, board: Board) -> Page:
    place = f"Rank {e['rank']} of version {e['protocol_version']}" if e["rank"] else "Not ranked"
    blocks: list[Block] = [Text(f"{place} on {board.title}. Accuracy in percent."), _numbers(e)]
    blocks += [Text(f"Flag {flag}: {EXPLANATIONS.get(flag, '')}") for flag in e["flags"]]
    blocks += [*_repeating(e)] if e["command"] else []
    return Page(e["page"], e["name"], [*blocks, Heading("Provenance"), _provenance(e, board)])
