"""The rows behind the pages, from the SQL views."""

from pathlib import Path
from typing import Any

from aigibench import names
from aigibench.results import sql

BoardRow = dict[str, Any]

# Beside each row of the board: where it came from, and each column at the largest size it has.
_ENTRIES = """
WITH columns AS (
    SELECT run_id, published, list(a ORDER BY attack) AS totals
    FROM (
        SELECT *
        FROM (
            SELECT *, false AS published FROM main.accuracy
            UNION ALL SELECT *, true FROM published.accuracy
        ) JOIN (SELECT run_id, published, n AS size FROM leaderboard) USING (run_id, published)
        QUALIFY row_number() OVER (
            PARTITION BY run_id, published, attack ORDER BY n = size DESC, n DESC
        ) = 1
    ) AS a
    GROUP BY ALL
)
SELECT
    board.*, totals, command, source, licence, training, preprocess, calibration, versions,
    hardware, updated, seconds, model_hash, defense_hash, images_hash, model_version,
    defense_version, weights_sha256
FROM (SELECT *, row_number() OVER () AS place FROM leaderboard) AS board
JOIN all_entries USING (run_id, published)
JOIN columns USING (run_id, published)
ORDER BY place
"""


def entries(results: Path | None, published: Path | None) -> list[BoardRow]:
    found: list[BoardRow] = sql.table_of(_ENTRIES, results, published).to_pylist()
    for entry in found:
        entry["totals"] = {total["attack"]: total for total in entry["totals"]}
        entry["page"] = f"entries/{names.as_tag(entry['run_id'])}" + "-yours" * (
            not entry["published"]
        )
        entry["name"] = f"{entry['model']} with {entry['defense']}"
    return found
