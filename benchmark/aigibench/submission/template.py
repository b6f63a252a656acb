"""`new-defense`: write a defense that already works."""

import re
from pathlib import Path

from aigibench import files, names
from aigibench.errors import UserError

_TEMPLATE = '''"""Averages the detector's answers for the image and for its mirror image.

The line above appears in `aigibench list`. Describe your defense there, and cite its paper here.
"""

from torch import Tensor, nn

VERSION = 1  # once a row is published, raise this whenever the answers change


class Defense(nn.Module):
    """Optional methods: `calibrate`, `surrogate` and `objective`. See docs/defenses.md."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, x: Tensor) -> Tensor:
        """From images `(N,3,H,W)` in [0,1] to one value each. Above 0 means fake."""
        return (self.detector(x) + self.detector(x.flip(-1))) / 2


def build(detector: nn.Module) -> nn.Module:
    """Keywords that you add here become `--option KEY=VALUE`."""
    return Defense(detector)
'''


def new_defense(name: str) -> tuple[Path, str]:
    """The file, and its `--defense`. It goes into the zoo in a clone, and else into this folder."""
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 40:
        raise UserError(f"A name is up to 40 small letters, digits and hyphens, unlike {name!r}.")
    name, stem = name.replace("_", "-"), name.replace("-", "_")
    in_clone = (files.ZOO.parents[1] / "pyproject.toml").exists()
    path = files.ZOO / "defenses" / f"{stem}.py" if in_clone else Path(f"{stem}.py")
    if name in names.available("defense") or path.exists():
        raise UserError(f"{name} exists already. Choose another name.")
    files.write_text(path, _TEMPLATE)
    return path, name if in_clone else f"{path}:build"
