"""Checks of a stored run that need neither its model nor its images."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cache

import pyarrow.parquet as pq

from aigibench import columns, names, protocols, threat_model
from aigibench.attacks import registry
from aigibench.data import catalog
from aigibench.results import flags, origin, totals
from aigibench.results.schema import IMAGES, RUNS, Row, Run
from aigibench.results.store import Store, image_files
from aigibench.threat_model import ThreatModel


def _same(a: object, b: object) -> bool:
    return abs(a - b) < 1e-9 if isinstance(a, float) and isinstance(b, float) else a == b


def _files(store: Store) -> Iterator[str]:
    expected = {store.run_file: RUNS} | dict.fromkeys(
        image_files(store.folder, store.run_id), IMAGES
    )
    for path, schema in expected.items():
        if pq.read_schema(path).names != schema.names:
            yield f"Wrong schema: {path.name} does not have the columns of the result format."
            continue
        table = pq.read_table(path).cast(schema)
        if set(table["run_id"].to_pylist()) - {store.run_id}:
            yield f"Wrong schema: {path.name} holds another run's rows."
        if schema is IMAGES and any(column.null_count for column in table.columns):
            yield f"Wrong schema: {path.name} has empty values."


def superseded(run: Run) -> str | None:
    """Whether its protocol now has a later version."""
    version, now = (
        json.loads(run.protocol_settings)["version"],
        protocols.load(run.protocol).version,
    )
    return (
        f"it ran version {version} of {run.protocol}, which is now at {now}"
        if version < now
        else None
    )


def _released(run: Run) -> protocols.Protocol:
    return protocols.load(run.protocol, norm=json.loads(run.protocol_settings).get("norm"))


def _protocol(run: Run) -> Iterator[str]:
    if run.protocol not in names.available("protocol"):
        yield f"Changed protocol: {run.protocol} is not one of the released protocols."
        return
    released = _released(run)
    stored, expected = json.loads(run.protocol_settings), json.loads(released.as_json())
    if superseded(run):  # its own settings are all that is left of that version
        expected = stored
    changed = [key for key in expected if stored.get(key) != expected[key] and key != "description"]
    if (
        changed
        or run.protocol_hash != protocols.digest_of(expected)
        or not (released.eps_side or run.eps == released.eps)
    ):
        where = ", ".join(changed or ["its hash"])
        yield f"Changed protocol: it differs from {run.protocol} in {where}."
    ranked = (run.protocol, run.seed) == (protocols.RANKED, 0)
    named = run.dataset in names.available("dataset")
    size = catalog.spec(run.dataset).ranked_size(released.n) if named else released.n
    if run.official_n not in (None, size if ranked else None):
        yield f"Changed protocol: it claims a rank at {run.official_n} images."


def _rows(run: Run, rows: list[Row]) -> Iterator[str]:
    protocol, clean = (
        _released(run),
        {r.position: r for r in rows if r.attack == columns.CLEAN},
    )
    expected = range(
        max([*(t.n for t in run.totals), *(row.position + 1 for row in rows)], default=0)
    )
    if missing := [position for position in expected if position not in clean]:
        yield f"Dropped images: {len(missing)} have no row, starting with position {missing[0]}."
        return

    # Published images have one size, from which a budget that grows with the size follows.
    side = (protocol.eps_side or 1) * run.eps / protocol.eps
    threat = threat_model.of(protocol.norm, run.eps, round(3 * side**2))

    @cache
    def bound_of(name: str) -> ThreatModel | None:
        if name not in registry.ATTACKS and not columns.degraded(name):
            return threat
        attack = registry.get(name)
        return attack.bound(threat, protocol.settings(attack))

    faults: Counter[str] = Counter()
    for row in rows:
        outside = row.attack.startswith(columns.CHALLENGE)
        sizes = {"linf": row.linf, "l2": row.l2}
        bound = None if outside else bound_of(row.attack)
        by_score = float(row.score > 0 if row.label else row.score <= 0)
        faults.update(
            fault
            for fault, found in {
                "name no known attack": not (
                    outside or row.attack == columns.LONGER or columns.ordered([row.attack])
                ),
                "are not of their position's image": row[:5] != clean[row.position][:5],
                "have a verdict outside [0,1]": not (0 <= row.correct <= 1 and 0 <= row.pick <= 1),
                "have a verdict that their score contradicts": "random" not in run.flags
                and not row.correct == row.pick == by_score,
                "are over their budget": bound is not None and not bound.contains(**sizes),
                "misstate whether they are in the ball": row.in_ball != threat.contains(**sizes),
            }.items()
            if found
        )
    yield from (f"Edited verdicts: {count} rows {fault}." for fault, count in faults.items())


def _totals(run: Run, rows: list[Row], store: Store) -> Iterator[str]:
    derived = totals.derived(rows, run)
    found = {
        (t.n, t.attack): t
        for n in {t.n for t in run.totals}
        for t in totals.totals(rows + derived, range(n))
    }
    for total in run.totals:
        if (own := found.get((total.n, total.attack))) is None:
            yield f"Dropped images: {total.attack} is totalled over {total.n}, but has fewer rows."
        elif not all(map(_same, own, total)):
            key = next(k for k in own._fields if not _same(getattr(own, k), getattr(total, k)))
            said = f"the {key} of {total.attack} at n={total.n} is {getattr(total, key)}"
            yield f"Edited totals: {said}, but its rows give {getattr(own, key)}."
    if not run.totals or len(run.totals) != len(found):
        yield "Edited totals: they are not the set that follows from the rows."
    if sorted(store.derived()) != sorted(derived):
        yield "Edited verdicts: the worst_case rows do not follow from the attacks' rows."
    for flag in flags.of_results(totals.fullest(run.totals), rows) - set(run.flags):
        yield f"Edited flags: the rows raise {flag}."


def repeats(store: Store) -> list[str]:
    """A second row could hide a published one. In a user's own folder it is harmless."""
    stored = sum(pq.read_metadata(p).num_rows for p in image_files(store.folder, store.run_id))
    hidden = stored - len(store.rows()) - len(store.derived())
    return [f"Edited verdicts: {hidden} rows repeat an image and attack."] if hidden else []


def faults(store: Store) -> list[str]:
    """Each check relies on those before it."""
    if found := list(_files(store)):
        return found
    run, rows = store.existing(), store.rows()
    came_from = origin.read(store.folder, run.run_id)
    if found := list(_protocol(run)) or list(_rows(run, rows)) or list(_totals(run, rows, store)):
        return found
    if came_from is None:
        return ["It was run on modules or tensors. Run it by its names, with `aigibench eval`."]
    return [
        f"It needs {name}, which is not in the zoo. See CONTRIBUTING.md."
        for name in came_from.own_files
    ]
