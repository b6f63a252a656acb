"""A unit of work: some images of one size, taken through one column at a time."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor

from aigibench import columns, randomness
from aigibench.attacks.degradations import degrade
from aigibench.attacks.target import Images
from aigibench.columns import ADAPTIVE, CLEAN
from aigibench.data.selection import Selection
from aigibench.engine import adaptive, diffusion, zou
from aigibench.engine.judge import SLACK, Verdicts
from aigibench.engine.replayed import Crafter, Workshop, budget
from aigibench.results.schema import Row


class Unit:
    def __init__(self, workshop: Workshop, selection: Selection, positions: Sequence[int]) -> None:
        self.judge, self.protocol = workshop.arena.judge, workshop.protocol
        self.seed, self.positions = workshop.seed, list(positions)
        self.entries = [selection.entries[position] for position in positions]
        device = workshop.arena.whole.chunks.device
        self.images = Images(
            selection.load(positions).to(device),
            selection.labels(positions).bool().to(device),
            torch.tensor([randomness.derive(self.seed, entry.id) for entry in self.entries]),
        )
        self.crafter = Crafter(workshop, self.images)
        self._best: dict[int, tuple[Row, Tensor]] = {}  # of `adaptive`

    def run(
        self, column: str, positions: Sequence[int], clean: Sequence[Row]
    ) -> tuple[list[Row], Tensor]:
        """The column's row and image for each position. `clean` holds their clean rows."""
        start = time.perf_counter()
        rows = torch.tensor([self.positions.index(position) for position in positions])
        points, calls = self.candidates(column, rows, clean)
        if column == ADAPTIVE:
            found = [self._best[i][0] for i in rows.tolist()]
        else:
            verdicts = self.judge.score(self.images, rows, points, budget(column, self.protocol))
            source = column
            if column.startswith("sdiff"):
                source = diffusion.model_name(column, self.protocol.sdiff)
            found = self.rows(source, rows, verdicts, calls)
        seconds = (time.perf_counter() - start) / len(rows)
        return [row._replace(attack=column, seconds=seconds) for row in found], points

    def candidates(
        self, column: str, rows: Tensor, clean: Sequence[Row] = ()
    ) -> tuple[Tensor, Tensor]:
        """The column's images for `rows`, and the model calls that each took."""
        if parts := columns.degraded(column):
            points, calls = self.candidates(parts[0], rows, clean)
            return degrade(points, *parts[1:]), calls
        if column == ADAPTIVE:
            self._adapt(rows, clean or self.run(CLEAN, [self.positions[i] for i in rows], ())[0])
            found, images = zip(*(self._best[i] for i in rows.tolist()), strict=True)
            return torch.stack(images), torch.tensor([row.calls for row in found])
        if budget(column, self.protocol) == 0:
            return self.images.x[rows], torch.zeros_like(rows)
        if column in columns.ZOU:
            return zou.column(self.crafter, self.protocol, column, rows)
        return self.crafter.column(column, rows)

    def _adapt(self, rows: Tensor, clean: Sequence[Row]) -> None:
        """Each stage gets the images that are not broken yet. The clean image counts too."""
        best, eps = self._best, self.protocol.eps
        new = {i: row for i, row in zip(rows.tolist(), clean, strict=True) if i not in best}
        best |= {i: (row, self.images.x[i]) for i, row in new.items()}

        def unbroken() -> Tensor:
            return torch.tensor([i for i in new if best[i][0].pick > 0])

        if not (eps and len(left := unbroken())):
            return
        for name, stage in adaptive.stages(self.crafter, self.protocol, self.seed):
            points, calls = stage(left)
            found = self.rows(name, left, self.judge.score(self.images, left, points, eps), calls)
            for i, row, point in zip(left.tolist(), found, points, strict=True):
                winner, image = (row, point) if row.pick < best[i][0].pick else best[i]
                best[i] = winner._replace(calls=best[i][0].calls + row.calls), image
            if not len(left := unbroken()):
                break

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
