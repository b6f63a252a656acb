"""AutoAttack (Croce & Hein 2020): APGD-CE, APGD-T, FAB-T and Square, each on the images left."""

from aigibench.attacks import apgd, fab, square
from aigibench.attacks.base import Attack
from aigibench.attacks.ensemble import in_turn

_PARTS = apgd.CROSS_ENTROPY, apgd.TARGETED, fab.SEARCH, square.SEARCH

AUTOATTACK = Attack(
    name="aa",
    summary="AutoAttack",
    knows="detector",
    needs="gradient",
    place=30,
    run=in_turn(*_PARTS),
    parts=lambda context: _PARTS,
)
