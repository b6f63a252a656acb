"""A defense's options, from the way they are typed."""

import contextlib
import json
import re
from typing import Any

from aigibench.errors import UserError


def parse_options(pairs: list[str] | None) -> dict[str, Any]:
    """Values such as `3`, `true` and `4/255` are converted; the rest are text."""
    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise UserError(f"--option takes KEY=VALUE, not {pair!r}.")
        options[key := key.strip().replace("-", "_")] = value
        with contextlib.suppress(ValueError):
            options[key] = json.loads(value)
        if levels := re.fullmatch(r"(\d+\.?\d*)/255", value):
            options[key] = float(levels[1]) / 255
    return options
