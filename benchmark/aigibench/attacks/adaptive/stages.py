"""The searches that make up `adaptive`, in their order."""

from collections.abc import Iterator

from torch import Tensor

from aigibench.attacks import apgd, square
from aigibench.attacks.adaptive.line_search import Paths, line, path
from aigibench.attacks.base import Attack, AttackContext
from aigibench.attacks.carlini_wagner import ADAPT2
from aigibench.threat_model import ThreatModel
from aigibench.wrappers.batch import Batch, Model


def walk(
    name: str, model: Model, surrogate: Model, threat: ThreatModel, *, lower: bool, bisect: bool
) -> Attack:
    """Lower or raise the surrogate's confidence, and with `bisect` search the line that it took."""

    def run(context: AttackContext, batch: Batch, settings: Paths) -> Tensor:
        return path(model, surrogate, batch, threat, settings, lower=lower, bisect=bisect)

    return Attack(
        name=name,
        knows="defense",
        needs="gradient",
        settings=Paths,
        table="paths",
        run=run,
        bound=lambda usual, settings: threat,
        max_queries=lambda settings: settings.steps + 3 * settings.points * bisect,
        stops_early=True,
    )


def _nearest(context: AttackContext) -> Attack:
    """Through the smallest change that fools the detector, which raises the fewest alarms."""
    models, smallest = context.models, ADAPT2.max_queries(context.settings(ADAPT2))

    def run(context: AttackContext, batch: Batch, settings: Paths) -> Tensor:
        end = batch.x + 4 * (context.run(ADAPT2, batch) - batch.x)
        return line(models.defense, models.detector, batch, context.threat, end, settings.points)

    return Attack(
        name="nearest",
        knows="defense",
        needs="gradient",
        settings=Paths,
        table="paths",
        run=run,
        max_queries=lambda settings: smallest + 3 * settings.points,
    )


def stages(context: AttackContext) -> Iterator[tuple[str, Attack]]:
    """Each with the `source` that its rows get. They are made lazily, so that a defense which falls
    to the first never pays for finding the surrogates of the later ones."""
    models, threat = context.models, context.threat
    if models.undefended and (rough := models.detector_bf16):
        yield (name := "lower bfloat16"), walk(name, rough, rough, threat, lower=True, bisect=False)
    for kind, surrogate in models.surrogates.items():
        for name, lower in ((f"lower {kind}", True), (f"raise {kind}", False)):
            yield name, walk(name, models.defense, surrogate, threat, lower=lower, bisect=True)

    # Without a defense, some stages are AutoAttack's own searches, which are only run once.
    shared = models.undefended and not models.random
    for kind, surrogate in models.surrogates.items():
        own = apgd.on_defense(f"apgd {kind}", models.defense, surrogate)
        yield own.name, apgd.CROSS_ENTROPY if shared and kind == "bare" else own
    if "bare" in models.surrogates and not models.undefended:
        yield "nearest", _nearest(context)

    yield "square", square.SEARCH if shared else square.on_defense("square on the defense", context)
    if inner := models.surrogates.get("bpda"):
        yield "square inner", square.on_defense("square inner", context, inner)
