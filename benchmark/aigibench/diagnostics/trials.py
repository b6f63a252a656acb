"""Small experiments on a few images that show whether the attacks did their job."""

from collections.abc import Sequence
from itertools import product

from aigibench.attacks import apgd
from aigibench.attacks.adaptive.stages import walk
from aigibench.columns import ADAPTIVE, CLEAN, LONGER, WORST_CASE
from aigibench.engine.executor import Executor
from aigibench.results import totals
from aigibench.results.schema import Row
from aigibench.wrappers.checked import probe_size

# Steps for the whole range can leap past every wrong answer into noise, so shorter ones follow.
_UNBOUNDED = 1, 1 / 4


def run(executor: Executor, stored: Sequence[Row], n: int) -> tuple[set[str], list[Row]]:
    """Flags, and the rows of a longer attack, which count towards `best_known`.

    They wait until all `n` images are attacked, so that shards cannot change which are picked.
    """
    models, shapes = executor.models, executor.images.shapes
    rows = [row for row in stored if row.position < n]
    rows += totals.derived(rows)
    if len({row.position for row in rows if row.attack in (ADAPTIVE, WORST_CASE)}) < n:
        return set(), []
    size = 4 if models.random else probe_size(shapes[0])

    def held(attack: str) -> list[int]:
        right = (r.position for r in sorted(rows) if r.attack == attack and r.pick > 0.5)
        return [position for position in right if shapes[position] == shapes[0]][:size]

    def survivors(among: list[int], kind: str, eps: float, lower: bool, bisect: bool) -> list[int]:
        threat, name = executor.threat.with_eps(eps), f"trial {kind} {eps:.3g} {lower}"
        attack = walk(
            name, models.defense, models.surrogates[kind], threat, lower=lower, bisect=bisect
        )
        found = (
            row for batch in executor.batches(among) for row in executor.score(attack, batch)[0]
        )
        return [row.position for row in found if row.pick > 0.5]

    flags, longer = set(), []
    if (
        not models.undefended
        and (right := held(CLEAN))
        and {"own", "bare"} <= models.surrogates.keys()
    ):
        own, bare = (survivors(right, k, executor.threat.eps, True, False) for k in ("own", "bare"))
        if len(bare) < len(own):
            flags.add("transfer-beats-white-box")

    if robust := held(WORST_CASE):
        left = robust
        for eps, lower, kind in product(_UNBOUNDED, (True, False), models.surrogates):
            left = survivors(left, kind, eps, lower, True)
        if left:
            flags.add("unbounded-attack-fails")

        preferred = ("surrogate", "bpda", "own", *models.surrogates)
        best = next(models.surrogates[kind] for kind in preferred if kind in models.surrogates)
        attack = apgd.on_defense(LONGER, models.defense, best, times=2)
        longer = [
            row for batch in executor.batches(robust) for row in executor.score(attack, batch)[0]
        ]
        before = {row.position: row.pick for row in rows if row.attack == WORST_CASE}
        if any(row.pick <= before[row.position] - 0.5 for row in longer):
            flags.add("not-converged")
    return flags, longer
