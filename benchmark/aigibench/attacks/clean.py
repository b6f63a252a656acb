"""The images as they are."""

from aigibench.attacks.base import Attack

CLEAN = Attack(
    name="clean",
    summary="no attack",
    knows="detector",
    needs="label",
    place=0,
    keeps_scores=True,
    run=lambda context, batch, settings: batch.x,
    bound=lambda threat, settings: threat.with_eps(0),
    parts=lambda context: (),
)
