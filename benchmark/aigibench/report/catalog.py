"""The rows behind the pages, from the SQL views."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

from aigibench import names
from aigibench.columns import BEST_KNOWN
from aigibench.report import text
from aigibench.report.about import About
from aigibench.results import sql
from aigibench.results.origin import PUBLIC

BoardRow = dict[str, Any]

ACCURACY = """
SELECT *, false AS published FROM main.accuracy UNION ALL SELECT *, true FROM published.accuracy
"""
# Beside each row of the board: where it came from, each column at the largest size it has, and how
# many images each attack took from its best known accuracy.
_ENTRIES = f"""
WITH board AS MATERIALIZED (SELECT *, row_number() OVER () AS place FROM leaderboard),
sizes AS (SELECT run_id, published, n AS size FROM board),
columns AS (
    SELECT run_id, published, list(a ORDER BY attack) AS totals
    FROM (
        FROM ({ACCURACY}) JOIN sizes USING (run_id, published)
        QUALIFY row_number() OVER (
            PARTITION BY run_id, published, attack ORDER BY n = size DESC, n DESC
        ) = 1
    ) AS a
    GROUP BY ALL
),
verdicts AS (
    SELECT
        run_id, published,
        any_value(correct) FILTER (attack = 'best_known') AS correct,
        any_value(source) FILTER (attack = 'best_known') AS decider,
        any_value(source) FILTER (attack = 'adaptive') AS search
    FROM (
        SELECT *, false AS published FROM main.images UNION ALL SELECT *, true FROM published.images
    ) JOIN sizes USING (run_id, published)
    WHERE attack IN ('best_known', 'adaptive') AND position < size
    GROUP BY run_id, published, position
),
losses AS (
    SELECT run_id, published, list(l ORDER BY images DESC, attack, stage) AS losses
    FROM (
        SELECT
            run_id, published,
            if(decider = 'adaptive' AND search = 'clean', 'clean', decider) AS attack,
            if(attack = 'adaptive', search, '') AS stage,
            round(sum(1 - correct), 6) AS images
        FROM verdicts
        WHERE correct < 1
        GROUP BY ALL
    ) AS l
    GROUP BY ALL
)
SELECT
    board.*, totals, losses, command, source, licence, training, preprocess, calibration, versions,
    hardware, updated, seconds, model_hash, defense_hash, images_hash, model_version,
    defense_version, weights_sha256, protocol_settings,
    (all_entries.model, all_entries.defense)::TEXT AS pair
FROM board
JOIN all_entries USING (run_id, published)
JOIN columns USING (run_id, published)
LEFT JOIN losses USING (run_id, published)
ORDER BY place
"""


def grouped(
    entries: Iterable[BoardRow], key: Callable[[BoardRow], Hashable]
) -> list[list[BoardRow]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return list(groups.values())


def board_of(e: BoardRow) -> tuple[str, str, str]:
    return e["dataset"], e["protocol"], e["norm"]


def _settings(e: BoardRow) -> str:
    unusual = [f"seed {e['seed']}"] * bool(e["seed"]) + ["fakes only"] * (e["classes"] == "fake")
    unusual += [f"{e['asks']} queries"] * bool(e["asks"])
    return ", ".join([f"n={e['n']}", e["budget"], *unusual, f"v{e['protocol_version']}"])


def _name(twins: list[BoardRow]) -> None:
    """Entries of one model and defense on one board also get the settings that they differ in."""
    settings = [e["settings"].split(", ") for e in twins]
    for e, own in zip(twins, settings, strict=True):
        marks = [s for s in own if any(s not in other for other in settings)]
        marks += ["yours"] * e["yours"]
        marked = f" ({', '.join(marks)})" if marks else ""
        e["name"] = f"{e['model']} with {e['defense']}{marked}"
        says_all = e["defense"] == "none" or e["model"].endswith(f"-{e['defense']}")
        e["short"] = e["model"] + marked if says_all else e["name"]


def _place(rivals: list[BoardRow]) -> None:
    """The best and the worst place that the intervals allow each entry."""
    intervals = {e["run_id"]: e["totals"][BEST_KNOWN] for e in rivals}
    for e in rivals:
        own, others = e["totals"][BEST_KNOWN], (t for i, t in intervals.items() if i != e["run_id"])
        sides = [(t["low"] > own["high"], t["high"] >= own["low"]) for t in others]
        first, last = (1 + sum(side[i] for side in sides) for i in (0, 1))
        e["places"], e["rivals"] = (min(first, e["rank"]), max(last, e["rank"])), len(intervals)


def entries(results: Path | None, published: Path | None) -> list[BoardRow]:
    found: list[BoardRow] = sql.table_of(_ENTRIES, results, published).to_pylist()
    about = About(published and published.with_name("papers.toml"))
    mixed, datasets = any(e["published"] for e in found), names.available("dataset")
    for e in found:
        rules = json.loads(e["protocol_settings"])
        e["budget"] = text.budget(rules["eps"], e["norm"], rules.get("eps_side"))
        e["totals"] = {total["attack"]: total for total in e["totals"]}
        e["asks"] = "queries" in e["totals"] and rules["queries"]["queries"]
        e["page"] = f"entries/{names.as_tag(e['run_id'])}" + "-yours" * (not e["published"])
        e["yours"], e["settings"] = mixed and not e["published"], _settings(e)
        e["open"] = e["weights"] in PUBLIC and e["dataset"] in datasets  # to anyone's attack
        e["detector"] = about.detector(e["model_version"])
        e["defenses"] = about.defenses(e["defense"], e["defense_version"])
        # A defense that only trains leaves nothing around the detector for an attack to miss.
        e["wrapped"] = (e["defense_version"] or e["defense"]) != "none"
    for twins in grouped(found, lambda e: (board_of(e), e["pair"])):
        _name(twins)
    ranked = (e for e in found if e["rank"])
    for rivals in grouped(ranked, lambda e: (e["dataset"], e["images_hash"], e["protocol_hash"])):
        _place(rivals)
    return found
