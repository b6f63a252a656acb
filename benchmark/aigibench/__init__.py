"""How robust AI-generated-image detectors and their defenses really are."""

from importlib import import_module
from typing import TYPE_CHECKING

from aigibench.errors import UserError

if TYPE_CHECKING:
    from aigibench.analysis.run import analyze
    from aigibench.audits.run import audit
    from aigibench.detection import detect
    from aigibench.entries.models import load_model
    from aigibench.evaluation import evaluate
    from aigibench.report.paper_table import table
    from aigibench.results.comparison import compare
    from aigibench.results.result import Result
    from aigibench.results.sql import query
    from aigibench.sweeps.run import sweep
    from aigibench.training.push import push
    from aigibench.training.run import train

__all__ = [
    "Result",
    "UserError",
    "analyze",
    "audit",
    "compare",
    "detect",
    "evaluate",
    "load_model",
    "push",
    "query",
    "sweep",
    "table",
    "train",
]

# Imported on first use, so that commands which need no torch start without it.
_HOMES = {
    "Result": "results.result",
    "analyze": "analysis.run",
    "audit": "audits.run",
    "compare": "results.comparison",
    "detect": "detection",
    "evaluate": "evaluation",
    "load_model": "entries.models",
    "push": "training.push",
    "query": "results.sql",
    "sweep": "sweeps.run",
    "table": "report.paper_table",
    "train": "training.run",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'aigibench' has no attribute {name!r}")
    return getattr(import_module(f"aigibench.{_HOMES[name]}"), name)
