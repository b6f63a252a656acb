"""The figures of a paper's table: entries down, attacks across."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from aigibench import columns, files
from aigibench.errors import UserError, unknown
from aigibench.results import budget, lookup, sql, store
from aigibench.results.metrics import Metrics

METRICS = ("accuracy", "real", "fake", *Metrics._fields)
_GROUPS = {"public": "no weights", "detector": "replayed", "defense": "knows the defense"}
# A column's largest finished size counts, so attacking a few images hides no larger clean figure.
_CELLS = """
SELECT run_id, labels.model, labels.defense, attack, max(n) AS n, arg_max({metric}, n) AS value
FROM {schema}.accuracy JOIN labels USING (run_id)
WHERE published = {published} AND {metric} IS NOT NULL GROUP BY ALL
"""


class Cell(NamedTuple):
    value: float
    n: int


class Line(NamedTuple):
    model: str
    defense: str
    cells: dict[str, Cell]

    @property
    def n(self) -> int:
        """That of most of its cells, and else the smaller."""
        sizes = Counter(cell.n for cell in self.cells.values())
        return min(sizes, key=lambda n: (-sizes[n], n))


class Section(NamedTuple):
    """Runs that can be compared: they share a dataset, a protocol and a seed."""

    title: str
    lines: list[Line]


class PaperTable(NamedTuple):
    attacks: tuple[str, ...]
    sections: list[Section]


def group_of(attack: str) -> str:
    if columns.degraded(attack):
        return "degraded"
    if attack in columns.DECLARED:
        return "" if attack == columns.CLEAN else _GROUPS[columns.DECLARED[attack].knows]
    return "what holds"


def collect(
    runs: Sequence[str] = (),
    attacks: str | Iterable[str] | None = None,
    dataset: str | None = None,
    metric: str = "accuracy",
    results: str | Path = files.RESULTS,
    published: bool = False,
) -> PaperTable:
    """Of your own runs, or else of the published ones."""
    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    text = _CELLS.format(
        metric=metric, published=published, schema="published" if published else "main"
    )
    folder = files.PUBLISHED if published else Path(results).expanduser()
    found = sql.table_of(
        text, None if published else results, files.PUBLISHED if published else None
    )
    stored = {run.run_id: run for run in store.runs(folder) if dataset in (None, run.dataset)}
    chosen = {lookup.find(name, [folder]).run_id for name in runs} or stored.keys()
    wanted = None if attacks is None else columns.parse(attacks)
    lines: dict[str, Line] = {}
    for run_id, model, defense, attack, n, value in (row.values() for row in found.to_pylist()):
        shown = attack in wanted if wanted else attack != columns.BEST_KNOWN
        if shown and run_id in chosen and run_id in stored:
            lines.setdefault(run_id, Line(model, defense, {})).cells[attack] = Cell(value, n)
    if not lines:
        raise UserError("No finished run has such figures.")
    sections: dict[tuple[str, str], list[Line]] = defaultdict(list)
    for run_id, line in lines.items():
        run = stored[run_id]
        version = budget.settings_of(run)["version"]
        title = f"{run.dataset}, {run.protocol} v{version}, {budget.label(run)}"
        sections[title + f", seed {run.seed}" * bool(run.seed), run.protocol_hash].append(line)
    twins = Counter(title for title, _ in sections)
    present = wanted or columns.ordered(a for line in lines.values() for a in line.cells)
    return PaperTable(
        present,
        [
            Section(
                title + f", protocol {digest[:6]}" * (twins[title] > 1),
                sorted(each, key=lambda line: (line.model, line.defense != "none", line.defense)),
            )
            for (title, digest), each in sorted(sections.items())
        ],
    )
