"""The threat model of a stored run."""

import json
from typing import Any

from aigibench import threat_model
from aigibench.results.schema import Run


def settings_of(run: Run) -> dict[str, Any]:
    return json.loads(run.protocol_settings)


def label(run: Run) -> str:
    """Such as `L-inf 8/255`. Runs whose budget follows the image size all get the same."""
    settings = settings_of(run)
    text = str(threat_model.of(settings.get("norm", "linf"), settings["eps"]))
    text += f" per {settings['eps_side']} px of side" if settings.get("eps_side") else ""
    return text + ", on fakes only" * (settings.get("classes") == "fake")
