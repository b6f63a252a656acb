"""One run's Parquet files. Every write is atomic, so runs can be killed and can share a folder."""

import logging
import shutil
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from aigibench import files
from aigibench.errors import UserError, blaming
from aigibench.results import damage, flags, identity, origin, totals
from aigibench.results.schema import FORMAT, IMAGES, RUNS, Row, Run, Total

log = logging.getLogger(__name__)

_DERIVED = "derived.parquet"


def run_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("runs/[!.]*.parquet"))


def image_files(folder: Path, run_id: str = "*") -> list[Path]:
    return sorted(folder.glob(f"images/{run_id}/[!.]*.parquet"))


def read_table(path: Path) -> pa.Table:
    with blaming(f"{path} is damaged", damage.Damaged):
        return pq.ParquetFile(path).read()


def _read(path: Path) -> list[dict]:
    return read_table(path).to_pylist()


def _row(fields: dict) -> Row:
    del fields["run_id"]
    return Row(**fields)


def runs(folder: Path) -> list[Run]:
    """Those that can be read."""
    return list(damage.readable(run_files(folder), read_run).values())


def read_run(path: Path) -> Run:
    (fields,) = _read(path)
    if fields.get("format") != FORMAT:
        raise UserError(f"{path} has result format {fields.get('format')}. Upgrade aigibench.")
    return Run(**fields)._replace(totals=[Total(**total) for total in fields["totals"]])


class Store:
    def __init__(self, folder: Path, run_id: str, zstd_level: int = 3) -> None:
        self.folder, self.run_id, self._zstd_level = folder, run_id, zstd_level
        self._parsed: dict[Path, list[Row]] = {}
        self.run_file = folder / "runs" / f"{run_id}.parquet"
        self._images = folder / "images" / run_id
        self._proofs = folder / "challenges" / run_id

    def mended(self) -> "Store":
        """Set the run's damaged files aside, so that their work is done again."""
        readers: dict[Path, Callable[[Path], object]] = {
            origin.path_of(self.folder, self.run_id): lambda _: origin.read(
                self.folder, self.run_id
            ),
            **dict.fromkeys((self.run_file, *image_files(self.folder, self.run_id)), read_table),
        }
        for path, read in readers.items():
            try:
                if path.exists() and path not in self._parsed:
                    read(path)
            except damage.Damaged:
                log.warning(
                    "%s is damaged. It is set aside, and its rows are computed again.", path
                )
                path.replace(path.with_name(f".{path.name}.damaged"))
        return self

    def run(self) -> Run | None:
        return read_run(self.run_file) if self.run_file.exists() else None

    def existing(self) -> Run:
        return read_run(self.run_file)

    def derived(self) -> list[Row]:
        """The `worst_case` and `best_known` rows, as they were last stored."""
        path = self._images / _DERIVED
        return [_row(fields) for fields in _read(path)] if path.exists() else []

    def rows(self) -> list[Row]:
        """The judged rows. If two processes did the same work, the first file's count."""
        rows: dict[tuple[int, str], Row] = {}
        for path in image_files(self.folder, self.run_id):
            if path.name != _DERIVED and path not in self._parsed:  # these files never change
                self._parsed[path] = list(map(_row, _read(path)))
            for row in self._parsed.get(path, ()):
                rows.setdefault((row.position, row.attack), row)
        return sorted(rows.values())

    def add(self, rows: list[Row]) -> None:
        if rows:
            self._write_rows(rows, f"{rows[0].attack}-{uuid.uuid4().hex[:12]}.parquet")

    def _write_rows(self, rows: Iterable[Row], name: str) -> None:
        records = [row._asdict() | {"run_id": self.run_id} for row in rows]
        self._write(pa.Table.from_pylist(records, IMAGES), self._images / name)

    def _write_run(self, run: Run) -> None:
        record = run._asdict() | {"totals": [total._asdict() for total in run.totals]}
        self._write(pa.Table.from_pylist([record], RUNS), self.run_file)

    def _write(self, table: pa.Table, path: Path) -> None:
        """Dictionaries and statistics would only make such small files larger."""
        with files.atomic(path) as scratch:
            pq.write_table(
                table,
                scratch,
                compression="zstd",
                compression_level=self._zstd_level,
                use_dictionary=False,
                write_statistics=False,
            )

    def _lock(self) -> FileLock:
        self._images.mkdir(parents=True, exist_ok=True)
        return FileLock(self._images / ".lock")

    def finished(
        self, run: Run, sizes: Mapping[str, int], came_from: origin.Origin | None
    ) -> tuple[Run, list[Row]] | None:
        """The stored run and its rows, if it has each column at its size under the same names."""
        old, needed = self.run(), set(sizes.items())
        if not old or (old.model, old.defense, old.dataset, old.protocol) != run[1:5]:
            return None
        before = origin.read(self.folder, self.run_id)
        if before and came_from and not came_from.own_files and before.weights != came_from.weights:
            return None  # they have entered or left the zoo, which `begin` records
        if needed - {(total.attack, total.n) for total in old.totals}:
            return None
        rows = self.rows()  # a file of them may have been deleted since
        everything = rows + (derived := totals.derived(rows, old))
        found = (t for n in set(sizes.values()) for t in totals.totals(everything, range(n)))
        if needed - {(t.attack, t.n) for t in found} or (derived and not self.derived()):
            return None
        return old._replace(flags=sorted({*run.flags, *set(old.flags) - flags.OF_PREFIX})), rows

    def proofs(self) -> dict[str, Path]:
        """For each challenge, the file of its candidates that beat `worst_case`."""
        return {path.stem: path for path in sorted(self._proofs.glob("*.npz"))}

    def add_proof(self, challenge: str, points: dict[int, np.ndarray]) -> None:
        if points:
            with (
                files.atomic(self._proofs / f"{challenge}.npz") as scratch,
                scratch.open("wb") as file,
            ):
                np.savez_compressed(
                    file, allow_pickle=False, **{str(i): p for i, p in points.items()}
                )

    def take_over(self, other: "Store") -> None:
        """Add what another folder knows of the same run. What is here already stays."""
        theirs = other.existing()
        first = not origin.read(self.folder, self.run_id)
        run = self.begin(theirs, origin.read(other.folder, self.run_id) if first else None)
        raised = {*run.flags, *flags.OF_TRIALS.intersection(theirs.flags)} - flags.OF_ROWS
        mine = {(row.position, row.attack) for row in self.rows()}
        if new := [r for r in other.rows() if (r.position, r.attack) not in mine]:
            self._write_rows(
                sorted(new, key=lambda r: r.attack), f"rows-{uuid.uuid4().hex[:12]}.parquet"
            )
        if not identity.read(self.folder, self.run_id) and (
            known := identity.read(other.folder, self.run_id)
        ):
            identity.write(self.folder, self.run_id, known)
        for name, path in other.proofs().items():
            with files.atomic(self._proofs / f"{name}.npz") as scratch:
                shutil.copyfile(path, scratch)
        for n in sorted({total.n for total in theirs.totals}):
            self.finish(run._replace(flags=sorted(raised)), n)

    def begin(self, run: Run, came_from: origin.Origin | None) -> Run:
        """The run as it is stored so far."""
        with blaming(f"Cannot write results to {self.folder}"), self._lock():
            if not (old := self.run()):
                self._write_run(run)
            # The same run may come by a file's name at first, and by the zoo's later.
            demoted = old and old.official_n and not run.official_n
            named = came_from and not came_from.own_files and not demoted
            if came_from and (named or not origin.read(self.folder, self.run_id)):
                origin.write(self.folder, self.run_id, came_from)
        return old or run

    def refuse(self, run: Run) -> None:
        """Keep the run's flags, and no totals."""
        with self._lock():
            self._write_run(run)

    def finish(self, run: Run, *new_sizes: int) -> tuple[Run, list[Row]]:
        """Total the stored rows at these sizes, and at every size totalled before."""
        with self._lock():
            old, rows = self.run() or run, self.rows()
            if old.official_n:  # the same images may have come by another name this time
                run = run._replace(
                    dataset=old.dataset, protocol=old.protocol, official_n=old.official_n
                )
            run = run._replace(flags=sorted({*run.flags, *flags.OF_TRIALS.intersection(old.flags)}))
            everything = rows + (derived := totals.derived(rows, run))
            sizes = {*new_sizes, *(total.n for total in old.totals)}
            if run.official_n:
                sizes.add(run.official_n)
            found = [t for size in sorted(sizes) for t in totals.totals(everything, range(size))]
            self._write_rows(derived, _DERIVED)
            self._write_run(
                run._replace(
                    started=old.started,
                    seconds=sum(row.seconds for row in rows),
                    skipped=max(old.skipped, run.skipped),
                    flags=sorted({*run.flags, *flags.of_results(totals.fullest(found), rows)}),
                    totals=found,
                )
            )
        return run, rows
