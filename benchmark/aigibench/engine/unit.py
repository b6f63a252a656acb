"""A unit of work: some images of one size, taken through one column at a time."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor

from aigibench import randomness
from aigibench.attacks.target import Images
from aigibench.columns import ADAPTIVE, CLEAN
from aigibench.data.selection import Selection
from aigibench.engine import adaptive
from aigibench.engine.arena import Arena
from aigibench.engine.judge import SLACK, Verdicts
from aigibench.engine.replayed import Crafter, budget
from aigibench.protocols import Protocol
from aigibench.results.schema import Row


class Unit:
    def __init__(
        self,
        arena: Arena,
        selection: Selection,
        positions: Sequence[int],
        protocol: Protocol,
        seed: int,
        device: torch.device,
    ) -> None:
        self.judge, self.protocol, self.seed = arena.judge, protocol, seed
        self.positions = list(positions)
        self.entries = [selection.entries[position] for position in positions]
        self.images = Images(
            selection.load(positions).to(device),
            selection.labels(positions).bool().to(device),
            torch.tensor([randomness.derive(seed, entry.id) for entry in self.entries]),
        )
        self.crafter = Crafter(arena, self.images, protocol, seed)

    def run(self, column: str, positions: Sequence[int], clean: Sequence[Row]) -> list[Row]:
        """The column's row for each position. `clean` holds their rows of the clean column."""
        start = time.perf_counter()
        rows = torch.tensor([self.positions.index(position) for position in positions])
        if column == ADAPTIVE:
            found = self._adaptive(rows, clean)
        else:
            eps = 0 if column == CLEAN else budget(column, self.protocol)
            points, calls = self.images.x[rows], torch.zeros_like(rows)
            if eps != 0:
                points, calls = self.crafter.column(column, rows)
            found = self.rows(column, rows, self.judge.score(self.images, rows, points, eps), calls)
        seconds = (time.perf_counter() - start) / len(rows)
        return [row._replace(attack=column, seconds=seconds) for row in found]

    def _adaptive(self, rows: Tensor, clean: Sequence[Row]) -> list[Row]:
        """Each stage gets the images that are not broken yet. The clean image counts too."""
        best = dict(zip(rows.tolist(), clean, strict=True))
        eps = self.protocol.eps

        def unbroken() -> Tensor:
            return torch.tensor([i for i, row in best.items() if row.pick > 0])

        if not (eps and len(left := unbroken())):
            return list(clean)
        for name, stage in adaptive.stages(self.crafter, self.protocol, self.seed):
            points, calls = stage(left)
            verdicts = self.judge.score(self.images, left, points, eps)
            for i, row in zip(left.tolist(), self.rows(name, left, verdicts, calls), strict=True):
                winner = row if row.pick < best[i].pick else best[i]
                best[i] = winner._replace(calls=best[i].calls + row.calls)
            if not len(left := unbroken()):
                break
        return list(best.values())

    def rows(self, source: str, rows: Tensor, verdicts: Verdicts, calls: Tensor) -> list[Row]:
        values = zip(*(column.tolist() for column in verdicts), strict=True)
        return [
            Row(
                position=self.positions[i],
                image_id=self.entries[i].id,
                image=self.entries[i].name,
                generator=self.entries[i].origin,
                label=self.entries[i].label,
                attack=source,
                source=source,
                **(verdict := dict(zip(Verdicts._fields, value, strict=True))),
                in_ball=verdict["linf"] <= self.protocol.eps + SLACK,
                calls=spent,
                seconds=0,
            )
            for i, value, spent in zip(rows.tolist(), values, calls.tolist(), strict=True)
        ]
