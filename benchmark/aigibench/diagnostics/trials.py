"""Small experiments on a few images that show whether the attacks did their job."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from aigibench.attacks.adaptive import stages
from aigibench.attacks.base import Attack
from aigibench.columns import ADAPTIVE, CLEAN, LONGER, WORST_CASE
from aigibench.engine.executor import Executor
from aigibench.results import flags, totals
from aigibench.results.schema import Row
from aigibench.wrappers.checked import probe_size

# Steps for the whole range can leap past every wrong answer into noise, so shorter ones follow.
_UNBOUNDED = 1, 1 / 4, 1 / 16
_STEPS = 20  # however few the protocol gives its attacks


def _rows(executor: Executor, attack: Attack, positions: list[int]) -> list[Row]:
    return [
        row for batch in executor.batches(positions) for row in executor.score(attack, batch)[0]
    ]


def _survivors(executor: Executor, attack: Attack, positions: list[int]) -> list[int]:
    return [row.position for row in _rows(executor, attack, positions) if row.pick > 0.5]


def _unbounded(executor: Executor) -> Iterator[Attack]:
    for eps in _UNBOUNDED:
        for kind, surrogate in executor.models.surrogates():
            name, wider = f"unbounded {kind} {eps:g}", executor.threat.with_per_value(eps)
            for lower in (True, False):
                yield stages.path(executor, f"{name} {lower}", surrogate, lower, wider)
            yield stages.descend(executor, name, surrogate, _STEPS, threat=wider)


def _transfer_beats_white_box(executor: Executor, positions: list[int]) -> bool:
    models = executor.models
    if models.undefended or not (
        models.checked_detector.differentiable and models.defense.checked.differentiable
    ):
        return False
    own, bare = (
        _survivors(
            executor, stages.path(executor, f"trial {i}", model, True, bisect=False), positions
        )
        for i, model in enumerate((models.defense, models.detector))
    )
    return len(bare) < len(own)


def _longer(executor: Executor, positions: list[int]) -> list[Row]:
    """A long descent from a new corner, on the surrogate that is closest to the defense."""
    models = executor.models
    found = {"own": models.own[0]} if models.transparent else dict(models.surrogates())
    preferred = next(
        (k for k in ("surrogate", "bpda", "lifted", "own", *found) if k in found), None
    )
    if preferred is None:
        return []
    start, steps = stages.corner(executor.threat, LONGER), executor.settings("apgd").steps
    model = found[preferred] if models.transparent else None
    attack = stages.descend(executor, LONGER, found[preferred], steps, model=model, start=start)
    return _rows(executor, replace(attack, needs="score"), positions)


def run(executor: Executor, stored: Sequence[Row], n: int) -> tuple[set[str], list[Row]]:
    """Flags, and the rows of a longer attack, which count towards `best_known`.

    They wait until all `n` images are attacked, so that shards cannot change which are picked.
    """
    models, shapes = executor.models, executor.images.shapes
    rows = [row for row in stored if row.position < n]
    rows += totals.derived(rows, executor.description)
    if len({row.position for row in rows if row.attack in (ADAPTIVE, WORST_CASE)}) < n:
        return set(), []
    size = 4 if models.random else probe_size(shapes[0])

    def held(attack: str) -> list[Row]:
        return [
            r
            for r in sorted(rows)
            if r.attack == attack
            and r.pick > 0.5
            and shapes[r.position] == shapes[0]
            and (r.label or executor.protocol.classes == "both")
        ]

    raised, longer = set(), []
    if _transfer_beats_white_box(executor, [row.position for row in held(CLEAN)[:size]]):
        raised.add("transfer-beats-white-box")
    if robust := {row.position: row.pick for row in held(WORST_CASE)}:
        left, attacks = list(robust)[:size], _unbounded(executor)
        while left and (attack := next(attacks, None)):
            left = _survivors(executor, attack, left)
        checked = models.defense.checked
        answers = {row.label == (row.correct > 0.5) for row in rows if row.attack == CLEAN}
        if left:
            raised.add("unbounded-attack-fails")
        attacked = [row for row in rows if row.label or executor.protocol.classes == "both"]
        if (left and len(answers) == 2 and not checked.ignores_images) or flags.needed_black_box(
            attacked
        ):
            raised.add("blind")

        nearest = sorted(
            (row for row in held(ADAPTIVE) if row.position in robust),
            key=lambda row: abs(row.score),
        )
        longer = _longer(executor, [row.position for row in nearest[: size // 2]])
        if any(row.pick <= robust[row.position] - 0.5 for row in longer):
            raised.add("not-converged")
    return raised, longer
