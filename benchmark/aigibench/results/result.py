"""What `evaluate` returns."""

import math
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from aigibench.columns import BEST_KNOWN, CLEAN, PAPER_MEAN, SMALLEST, keeps_scores
from aigibench.results import metrics
from aigibench.results.budget import settings_of
from aigibench.results.metrics import Metrics
from aigibench.results.schema import Row, Run, Total
from aigibench.results.totals import totals
from aigibench.threat_model import psnr

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    """The requested columns of one run. After a dry run there are none."""

    run: Run = field(repr=False)
    n: int
    flags: list[str]
    totals: dict[str, Total] = field(repr=False)
    rows: list[Row] = field(repr=False)
    notice: str = field(default="", repr=False)
    attacks: tuple[str, ...] = field(default=(), repr=False)  # as requested
    challenge: dict[str, int] | None = field(default=None, repr=False)
    left_out: dict[str, int] = field(default_factory=dict, repr=False)  # files, by the reason
    clean_all: Total | None = field(default=None, repr=False)  # if the attacks took fewer images
    clean_rows: list[Row] = field(default_factory=list, repr=False)  # those behind `clean_all`
    shapes: list[tuple[int, int]] = field(default_factory=list, repr=False)  # by position
    calls: int | None = field(default=None, repr=False)  # images sent to a black box
    reused: int = field(default=0, repr=False)  # verdicts that were already stored

    @property
    def run_id(self) -> str:
        return self.run.run_id

    @property
    def accuracy(self) -> dict[str, float]:
        """`clean`, each attack that ran and, if it is known, `worst_case`."""
        return {name: total.accuracy for name, total in self.totals.items() if name != BEST_KNOWN}

    @property
    def unattacked(self) -> list[str]:
        """Requested columns that have no number, because their attacks found no gradient."""
        return [name for name in self.attacks if self.totals and name not in self.totals]

    @property
    def paper_mean(self) -> float | None:
        known = all(name in self.totals for name in PAPER_MEAN)
        return fmean(self.totals[name].accuracy for name in PAPER_MEAN) if known else None

    @property
    def metrics(self) -> dict[str, Metrics]:
        """AUC, AP and true positive rates. A random defense has none: its stored scores are means
        over draws, which rank better than any one draw."""
        found = {}
        for name in filter(keeps_scores, () if "random" in self.flags else self.totals):
            rows = [row for row in self.rows if row.attack == name]
            found[name] = metrics.of([row.label for row in rows], [row.score for row in rows])
        return {name: each for name, each in found.items() if each}

    @property
    def psnr(self) -> dict[int, float]:
        """In dB, of the smallest change that flips each image. It is infinite for one that was
        wrong already, and 0 where no change was found. Spared real images are left out."""
        spared = settings_of(self.run).get("classes") == "fake"
        return {
            row.position: psnr(row.l2, 3 * math.prod(self.shapes[row.position]))
            if row.pick < 0.5
            else 0
            for row in self.rows
            if row.attack == SMALLEST and SMALLEST in self.totals and (row.label or not spared)
        }

    @property
    def median_psnr(self) -> float | None:
        """Over the images that were right. None if half of them were not flipped."""
        found = [value for value in self.psnr.values() if value < math.inf]
        return median(found) if 2 * found.count(0) < len(found) else None

    @property
    def distortion(self) -> dict[str, dict[str, Any]]:
        """For each diffusion column: its model, and the median size of its changes."""
        found = {}
        for name in (name for name in self.totals if name.startswith("sdiff")):
            rows = [row for row in self.rows if row.attack == name]
            sizes = {norm: median(getattr(row, norm) for row in rows) for norm in ("linf", "l2")}
            found[name] = {"model": rows[0].source} | sizes
        return found

    @property
    def generators(self) -> dict[str, dict[str, Total]]:
        """The totals for each generator's images, if there are several."""
        found = {}
        for generator in sorted({row.generator for row in self.rows}):
            rows = [row for row in self.rows if row.generator == generator]
            found[generator] = {t.attack: t for t in totals(rows, {row.position for row in rows})}
        return found if len(found) > 1 else {}

    def to_dataframe(self, per_image: bool = False) -> "pd.DataFrame":
        """One row per column, or one per image and column."""
        import pandas as pd

        if per_image:
            return pd.DataFrame(self.rows, columns=list(Row._fields))
        return pd.DataFrame(self.totals.values(), columns=list(Total._fields)).set_index("attack")

    def to_dict(self) -> dict[str, Any]:
        """What `eval --json` prints."""
        return {
            "run_id": self.run_id,
            "n": self.n,
            "flags": self.flags,
            "accuracy": self.accuracy,
            **{key: getattr(self.run, key) for key in ("model", "defense", "dataset", "protocol")},
            "eps": self.run.eps,
            "norm": settings_of(self.run).get("norm", "linf"),
            "classes": settings_of(self.run).get("classes", "both"),
            "metrics": {name: each._asdict() for name, each in self.metrics.items()},
            "median_psnr": self.median_psnr,
            "calls": self.calls,
            "skipped": self.run.skipped,
            "left_out": self.left_out,
            "clean_all": self.clean_all and self.clean_all._asdict(),
            "unattacked": self.unattacked,
            "paper_mean": self.paper_mean,
            "distortion": self.distortion,
            "challenge": self.challenge,
            "totals": [total._asdict() for total in self.totals.values()],
            "generators": {
                name: {
                    "n": found[CLEAN].n,
                    "accuracy": {k: found[k].accuracy for k in self.accuracy},
                }
                for name, found in self.generators.items()
            },
        }

    def __repr__(self) -> str:
        return f"Result({self.run_id!r}, n={self.n}, accuracy={self.accuracy}, flags={self.flags})"
