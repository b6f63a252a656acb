"""What `evaluate` returns."""

from dataclasses import dataclass, field
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from aigibench.columns import BEST_KNOWN, CLEAN, PAPER_MEAN
from aigibench.results.schema import Row, Run, Total
from aigibench.results.totals import totals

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
