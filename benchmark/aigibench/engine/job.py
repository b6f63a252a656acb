"""One run, from checked inputs to stored rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from aigibench import columns
from aigibench.data.selection import Shape
from aigibench.diagnostics import gradients, trials
from aigibench.engine import challenge, contract, diffusion, identity, readiness, replayed, runner
from aigibench.engine.arena import Arena
from aigibench.engine.chunks import Chunks
from aigibench.engine.inputs import PROBE_IMAGES, Inputs
from aigibench.engine.replayed import Workshop
from aigibench.engine.shelf import Shelf
from aigibench.engine.unit import Unit
from aigibench.entries.entry import Entry
from aigibench.errors import UserError
from aigibench.progress import bars
from aigibench.protocols import Protocol
from aigibench.results import totals
from aigibench.results.gallery import Gallery
from aigibench.results.origin import Origin
from aigibench.results.schema import Row, Run
from aigibench.results.store import Store


@dataclass
class Job:
    entry: Entry
    images: Inputs
    protocol: Protocol
    chunks: Chunks
    run: Run
    origin: Origin | None  # if the run can be put in words
    notice: str
    shelf: Shelf | None = None

    def _flag(self, *flags: str) -> None:
        self.run = self.run._replace(flags=sorted({*self.run.flags, *flags}))

    def check(self, wanted: Sequence[str]) -> Workshop:
        test = self.images.test
        some = next(test.groups(range(min(PROBE_IMAGES, len(test))), contract.probe_size))
        probe = test.load(some).to(self.chunks.device)
        detector, defense, calibration = readiness.check(self.entry, probe, self.images.validation)
        arena = Arena(detector, defense, self.chunks, self.protocol.draws)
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
        return self._workshop(arena, wanted)

    def _workshop(self, arena: Arena, wanted: Sequence[str]) -> Workshop:
        p, run = self.protocol, self.run
        searches = replayed.searches(arena, p, run.seed)
        crafted = {name.partition("+")[0].removesuffix(columns.RAW) for name in wanted}
        for name in sorted(crafted & columns.DIFFUSION.keys()):
            attack = diffusion.attack(name, p.sdiff, self.images.reals, self.chunks.device)
            searches[name] = replayed.Search(attack, p.sdiff.steps + 2 * p.sdiff.pgd.steps)
        crafted_on = run.model_hash, run.images_hash, run.preprocess, run.protocol_hash
        return Workshop(arena, p, run.seed, searches, self.shelf, crafted_on)

    def unit_size(self, shape: Shape) -> int:
        """Large, so that the last few survivors of many images share their thousands of calls.

        A random defense takes its images one by one, so it gains nothing, and saves more often.
        """
        return max(8, (1 if "random" in self.run.flags else 8) * self.chunks.planned(shape))

    def units(self, wanted: Sequence[str], positions: Sequence[int] = ()) -> Iterator[Unit]:
        """The run's images, for work of the caller's own. Nothing is stored."""
        with self.entry.running(self.chunks.device):
            workshop, test = self.check(wanted), self.images.test
            for group in test.groups(positions or range(self.images.n), self.unit_size):
                yield Unit(workshop, test, group)

    def execute(
        self,
        wanted: Sequence[str],
        positions: range,
        store: Store,
        gallery: Gallery | None,
        progress: bool,
    ) -> list[Row]:
        """All of the run's stored rows, after those that were missing are added."""
        if not gallery and (found := store.finished(self.run, wanted, self.images.n)):
            self.run, rows = found
            return rows
        try:
            workshop = self.check(wanted)
            unit_of = partial(Unit, workshop, self.images.test)
            before = store.begin(self.run, self.origin)
            with bars(progress) as shown:
                runner.run(
                    unit_of,
                    self.images.test,
                    positions,
                    wanted,
                    unit_size=self.unit_size,
                    store=store,
                    gallery=gallery,
                    before_saving=workshop.arena.defense.check_unchanged,
                    progress=shown,
                )
        except contract.Unsound as fault:
            self._flag(fault.flag)
            store.refuse(self.run)
            raise
        tried = any(t.attack == columns.WORST_CASE and t.n >= self.images.n for t in before.totals)
        if self.protocol.eps and not tried and {columns.ADAPTIVE, columns.WORST_CASE} & {*wanted}:
            self._diagnose(unit_of, workshop.arena.defense.random, store)
        self.run = self.run._replace(updated=identity.now())
        self.run, rows = store.finish(self.run, self.images.n)
        return rows

    def judge_challenge(self, name: str, candidates: dict[int, Path], store: Store) -> list[Row]:
        """Store a row for each candidate, and keep those that beat `worst_case` as proof."""
        shapes, stored = self.images.test.shapes, store.rows()
        known = {
            r.position: r.pick for r in totals.derived(stored) if r.attack == columns.WORST_CASE
        }

        def point_of(position: int) -> np.ndarray:
            return challenge.read(candidates[position], shapes[position])

        if not any(row.attack == name for row in stored):
            units = self.units([columns.CLEAN], list(candidates))
            rows = [row for unit in units for row in challenge.score(unit, name, point_of)]
            lower = [r.position for r in rows if r.in_ball and r.pick < known[r.position]]
            store.add_proof(name, {position: point_of(position) for position in lower})
            store.add(rows)
        self.run, rows = store.finish(self.run, self.images.n)
        return rows

    def _diagnose(self, unit_of: Callable[[list[int]], Unit], random: bool, store: Store) -> None:
        """Run the trials once all images are attacked, so that shards cannot change their pick."""
        rows = [row for row in store.rows() if row.position < self.images.n]
        rows += totals.derived(rows)
        attacked = {r.position for r in rows if r.attack in (columns.ADAPTIVE, columns.WORST_CASE)}
        if len(attacked) < self.images.n:
            return
        shapes = self.images.test.shapes
        alike = [row for row in rows if shapes[row.position] == shapes[0]]
        size = 4 if random else contract.probe_size(shapes[0])
        flags, longer = trials.run(unit_of, sorted(alike), size)
        self._flag(*flags)
        if longer:
            store.add(longer)
