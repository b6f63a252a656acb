"""An entry's page: what it is, all of its numbers, and how to get them again."""

import json
from collections.abc import Iterator

from aigibench import columns, names
from aigibench.report import about, glossary, ladder, reading, text
from aigibench.report.about import Part
from aigibench.report.boards import Board
from aigibench.report.catalog import BoardRow
from aigibench.report.pages import (
    Block,
    Cell,
    Commands,
    Header,
    Link,
    Page,
    Row,
    Section,
    SiteOnly,
    Table,
    Terms,
    Text,
    Words,
)
from aigibench.report.standings import score
from aigibench.results.origin import WEIGHTS

_SHARES = {
    "real": "real",
    "fake": "fake",
    "AUC": "auc",
    "AP": "ap",
    "TPR at 1%": "tpr_at_1_fpr",
    "TPR at 5%": "tpr_at_5_fpr",
    "in 8 bits": "accuracy_8bit",
}


def _place(e: BoardRow, board: Board) -> Text:
    place, doubt = "Not ranked", ""
    if e["rank"]:
        place = f"Rank {e['rank']} of {e['rivals']} under version {e['protocol_version']}"
        if len(set(e["places"])) > 1:
            doubt = " The intervals allow any place from {} to {}.".format(*e["places"])
    return Text([f"{place} on ", Link(board.title, board.path), f".{doubt} {glossary.limit(e)}"])


def _described(part: Part, more: str = "") -> Words:
    label = "Its code" if "//github.com/" in part.link else "Its paper"
    said = f"{part.summary} {more}".strip()
    return [f"{said} ", Link(label, part.link), "."] if part.link else said


def _parts(e: BoardRow) -> Terms:
    found = {"detector": _described(e["detector"])}
    for i, part in enumerate(e["defenses"]):
        trains = "It changes how the detector is trained." * names.is_trained(part.name)
        found["then" if i else "defense"] = _described(part, trains)
    data = about.training_data(e["model"])
    weights = WEIGHTS.get(e["weights"], "It is not known where they came from.")
    weights += f" Their training data is {data}." * bool(data)
    weights += " Anyone can attack this entry again." * e["open"]
    return Terms(found | {"weights": weights})


def _numbers(e: BoardRow) -> Table:
    totals = [e["totals"][name] for name in columns.ordered(e["totals"])]
    shares = {h: key for h, key in _SHARES.items() if any(t[key] is not None for t in totals)}
    rows = []
    for t in totals:
        replayed = e["wrapped"] and t["attack"].partition("+")[0] in columns.REPLAYED
        holds = t["attack"] == columns.WORST_CASE
        cells = [
            Cell(glossary.title(t["attack"]), strong=holds, aside="replayed" * replayed),
            score(t["accuracy"], text.span(t["low"], t["high"]), strong=holds),
            Cell(str(t["n"]), t["n"]),
            *(score(t[key]) for key in shares.values()),
            Cell(f"{t['median_l2']:.3f}" if t["median_l2"] else "-", t["median_l2"]),
        ]
        rows.append(Row(cells))
    figures = (Header(h, hint=glossary.meaning(h)) for h in ("n", *shares, "median L2"))
    return Table([Header("attack", "name"), Header("accuracy (95% CI)"), *figures], rows)


def _figures(e: BoardRow, board: Board) -> Iterator[Block]:
    table = _numbers(e)
    attacks = [row.cells[0] for row in table.rows]
    words = [cell.text for cell in attacks] + [cell.aside for cell in attacks]
    words += ["95% CI", *(header.text for header in table.headers[2:])]
    yield table
    yield SiteOnly([glossary.key(words)])
    yield Text(["The board's ", Link("key", f"{board.path}#key"), " defines the other terms."])


def _provenance(e: BoardRow) -> Terms:
    calibration = json.loads(e["calibration"], parse_float=lambda x: float(f"{float(x):.4g}"))
    code = (v for v in (e["model_version"], e["defense_version"]) if v and v != "none")
    facts = {
        "run": f"{e['run_id']}, {e['updated']:%Y-%m-%d}, {text.duration(e['seconds'])}",
        "code": ", ".join(code),
        "source of the weights": e["source"],
        "their licence": e["licence"],
        "their sha256": e["weights_sha256"],
        "hashes": f"model {e['model_hash']}, defense {e['defense_hash']}",
        "calibration": calibration is not None and json.dumps(calibration),
        "images": f"{e['dataset']}, {e['preprocess']}, hash {e['images_hash']}",
        "protocol": f"{e['protocol']}, {e['settings']}, hash {e['protocol_hash']}",
        "cost": e["flops"] and f"{text.megaflops(e['flops'])} MFLOPs per image",
        "one rough timing": f"{text.milliseconds(e['inference_ms'])} per image on {e['hardware']}",
        "versions": ", ".join(" ".join(pair) for pair in json.loads(e["versions"]).items()),
    }
    return Terms({key: fact for key, fact in facts.items() if fact})


def _repeating(e: BoardRow) -> Iterator[Block]:
    by_size: dict[int, list[str]] = {}
    for name in columns.ordered(e["totals"].keys() - {columns.BEST_KNOWN}):
        by_size.setdefault(e["totals"][name]["n"], []).append(name)
    lines = [
        f"{e['command']} -n {n} --attacks {','.join(attacks)}"
        for n, attacks in sorted(by_size.items(), reverse=True)
    ]
    yield Commands([e["training"], *lines] if e["weights"] == "recipe" and e["training"] else lines)
    if e["weights"] != "recipe" and e["training"]:
        yield Text("The weights came from:")
        yield Commands([e["training"]])
    if e["worst_case"]:
        yield Text("To challenge it with a folder of your own adversarial images:")
        yield Commands([f"{e['command']} -n {e['n']} --challenge FOLDER"])


def page(e: BoardRow, board: Board) -> Page:
    attacked = ladder.has_rungs(e) or columns.WORST_CASE in e["totals"]
    picture = SiteOnly([ladder.picture([e])] if attacked else [])
    blocks: list[Block] = [
        _place(e, board),
        _parts(e),
        Section("What holds", [picture, *reading.blocks(e)]),
        Section("Every figure", [*_figures(e, board)]),
        *([Section("Reproduce", [*_repeating(e)])] if e["command"] else []),
        Section("Provenance", [_provenance(e)]),
    ]
    return Page(e["page"], e["name"], blocks)
