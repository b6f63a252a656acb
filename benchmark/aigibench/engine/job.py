"""One run, from checked inputs to stored rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from aigibench import columns
from aigibench.data.selection import Shape
from aigibench.diagnostics import gradients, trials
from aigibench.engine import contract, identity, readiness, runner
from aigibench.engine.arena import Arena
from aigibench.engine.inputs import PROBE_IMAGES, Inputs
from aigibench.engine.unit import Unit
from aigibench.entries.entry import Entry
from aigibench.errors import UserError
from aigibench.progress import bars
from aigibench.protocols import Protocol
from aigibench.results import totals
from aigibench.results.schema import Row, Run
from aigibench.results.store import Store


@dataclass
class Job:
    entry: Entry
    images: Inputs
    protocol: Protocol
    device: torch.device
    batch_size: int | None
    run: Run

    def _chunk(self, shape: Shape) -> int:
        return self.batch_size or runner.chunk_size(shape, self.device)

    def _unit(self, arena: Arena, positions: Sequence[int]) -> Unit:
        return Unit(arena, self.images.test, positions, self.protocol, self.run.seed, self.device)

    def _flag(self, *flags: str) -> None:
        self.run = self.run._replace(flags=sorted({*self.run.flags, *flags}))

    def check(self, wanted: Sequence[str]) -> Arena:
        test = self.images.test
        some = next(test.groups(range(min(PROBE_IMAGES, len(test))), contract.probe_size))
        probe = test.load(some).to(self.device)
        detector, defense, calibration = readiness.check(self.entry, probe, self.images.validation)
        arena = Arena(detector, defense, self._chunk, self.protocol.draws)
        if not detector.differentiable and set(wanted) - {columns.CLEAN} and not arena.guides:
            raise UserError(
                f"{detector.what} passes no gradient to its input and holds no network that does, "
                "so it cannot be attacked. Remove no_grad or NumPy from it."
            )
        self._flag(
            *gradients.flags(detector), *gradients.flags(defense) if defense is not detector else ()
        )
        self.run = self.run._replace(
            calibration=calibration, inference_ms=1000 * defense.seconds_per_image
        )
        return arena

    def execute(
        self, wanted: Sequence[str], positions: range, store: Store, progress: bool
    ) -> list[Row]:
        """All of the run's stored rows, after those that were missing are added."""
        try:
            arena = self.check(wanted)
            store.begin(self.run)
            with bars(progress) as shown:
                runner.run(
                    lambda group: self._unit(arena, group),
                    self.images.test,
                    positions,
                    wanted,
                    unit_size=lambda shape: max(8, 2 * self._chunk(shape)),
                    store=store,
                    before_saving=arena.defense.check_unchanged,
                    progress=shown,
                )
        except contract.Unsound as fault:
            self._flag(fault.flag)
            store.refuse(self.run)
            raise
        self._diagnose(arena, store)
        self.run = self.run._replace(updated=identity.now())
        return store.finish(self.run, self.images.n)

    def _diagnose(self, arena: Arena, store: Store) -> None:
        """Run the trials once the adaptive attacks have covered more images than last time."""
        old, rows = store.run(), [row for row in store.rows() if row.position < self.images.n]
        assert old is not None
        self._flag(*trials.FLAGS.intersection(old.flags))
        covered = any(t.attack == columns.WORST_CASE and t.n >= self.images.n for t in old.totals)
        attacked = any(row.attack == columns.ADAPTIVE for row in rows)
        if covered or not attacked or not self.protocol.eps:
            return
        shapes = self.images.test.shapes
        alike = [row for row in rows + totals.derived(rows) if shapes[row.position] == shapes[0]]
        size = 4 if arena.defense.random else contract.probe_size(shapes[0])
        flags, longer = trials.run(lambda group: self._unit(arena, group), sorted(alike), size)
        self._flag(*flags)
        if longer:
            store.add(longer)
