"""Take one batch through one attack and the judge. This is the context that attacks are given."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from aigibench import randomness
from aigibench.attacks import registry
from aigibench.attacks.base import Attack
from aigibench.attacks.whole_files import Files
from aigibench.engine import identity, judge, whole_files
from aigibench.engine.cache import CandidateCache, keys_of
from aigibench.engine.inputs import PROBE_IMAGES
from aigibench.engine.pace import Pace, Prices
from aigibench.engine.prepare import Evaluation
from aigibench.results.ranking import NO_GRADIENT
from aigibench.results.schema import Row
from aigibench.threat_model import ThreatModel
from aigibench.wrappers.batch import Batch, Loaded
from aigibench.wrappers.checked import probe_size
from aigibench.wrappers.models import Models

_MOST_PIXELS = 2**25  # loaded at once


class Executor:
    def __init__(self, evaluation: Evaluation, models: Models, calibration: str) -> None:
        self.images, self.reals = evaluation.images.test, evaluation.images.reals
        self.protocol, self.threat_for = evaluation.protocol, evaluation.protocol.threat_for
        self.threat = self.threat_for(self.images.shapes[0])  # follows the batch that is worked on
        rule = evaluation.entry.preprocess
        self._rule = rule if (rule.resize or rule.crop) and self.images.file_shapes else None
        self.seed, self.draws = evaluation.run.seed, evaluation.protocol.draws
        self.models, self.batcher = models, evaluation.batcher
        probe = models.defense.checked.probe
        self.identity = identity.completed(
            evaluation.identity, evaluation.entry, probe, calibration
        )
        self.description = evaluation.run._replace(
            run_id=next(self.identity.ids()),
            calibration=calibration,
            inference_ms=1000 * models.defense.checked.seconds_per_image,
        )
        self.resources: dict[str, Any] = {}
        self.cache = CandidateCache()
        # Where searches on the bare detector are kept for its other defenses, and under what name.
        self.shared: tuple[CandidateCache, str] | None = None
        self.on_progress: Callable[[Attack, float], None] = lambda attack, share: None

        detector, defense = models.checked_detector, models.defense.checked
        answer = defense.seconds_per_image * (self.draws if models.random else 1)
        self.prices = Prices(detector.seconds_per_image, 3 * detector.seconds_per_image, answer)
        self._paces: dict[tuple[str, torch.Size], Pace] = {}

    def settings(self, attack: Attack | str) -> Any:
        return self.protocol.settings(attack)

    def bound(self, attack: Attack) -> ThreatModel | None:
        return attack.bound(self.threat, self.settings(attack))

    def set_up(self, columns: Iterable[str]) -> None:
        """Load what these columns' attacks need."""
        for attack in filter(None, (registry.ATTACKS.get(c.partition("+")[0]) for c in columns)):
            if attack.set_up:
                attack.set_up(self, self.settings(attack))

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """Large ones, so that the last few survivors of many images share their model calls."""
        device = self.batcher.device

        def size(shape: tuple[int, int]) -> int:
            return max(1, min(8 * self.batcher.planned(shape), _MOST_PIXELS // math.prod(shape)))

        for group in self.images.groups(positions, size):
            seeds = [randomness.derive(self.seed, self.images.entries[p].id) for p in group]
            x, labels = self.images.load(group).to(device), self.images.labels(group).to(device)
            self.threat = self.threat_for(x.shape)
            yield Batch.of(Loaded(x, labels.bool(), torch.tensor(seeds), torch.tensor(group)))
            self.cache.clear()

    def pace(self, name: str, batch: Batch, seconds: float) -> Pace:
        """`seconds` is an estimate for one image of the size that the modules were checked on."""
        shape, checked = batch.loaded.x.shape[1:], self.models.defense.checked
        fewest = int(checked.seconds_per_call / checked.seconds_per_image / 2)
        if self.batcher.device.type != "cpu" and not self.models.random:
            fewest = self.batcher.planned(shape)
        seconds *= max(1, shape.numel() / checked.pair[0].numel())
        return self._paces.setdefault((name, shape), Pace(seconds, max(1, fewest)))

    def on_files(self, batch: Batch, craft: Callable[[Files], Tensor]) -> Tensor:
        return whole_files.craft(self.images, self._rule, self.threat_for, batch, craft)

    def file_shapes(self) -> set[tuple[int, int]]:
        return set(self.images.file_shapes or self.images.shapes)

    @contextmanager
    def sized_for(self, batch: Batch) -> Iterator[None]:
        outer, self.threat = self.threat, self.threat_for(batch.x.shape)
        try:
            yield
        finally:
            self.threat = outer

    def run(self, attack: Attack, batch: Batch) -> Tensor:
        """The attack's candidates. A search runs at most once for an image, and is checked."""
        settings = self.settings(attack)
        if attack.parts:
            return attack.run(self, batch, settings)
        on_detector = attack.knows == "detector"
        if (
            attack.needs == "gradient"
            and on_detector
            and not self.models.checked_detector.differentiable
        ):
            return batch.x.clone()
        cache, scope = self.shared if self.shared and on_detector else (self.cache, "")
        points, queries = cache.get_points(scope + attack.name, batch)
        done, most = 0.0, max(1, attack.max_queries(settings))

        def on_query(images: int) -> None:
            nonlocal done
            done += images / most
            self.on_progress(attack, min(done, 0.99 * len(batch)) / len(batch))

        pace = self.pace(attack.name, batch, self.prices.most(attack, self)[attack.name])
        for part in pace.slices((queries < 0).nonzero()[:, 0]):
            some, done = batch[part].afresh(on_query), int((queries >= 0).sum())
            found = attack.run(self, some, settings).detach()
            judge.check(some.x, found, self.bound(attack))
            points[part], queries[part] = found, some.queries
            batch.sources.update(some.sources)
            cache.put_points(scope + attack.name, some, found)
        batch.counts[batch.indices] += queries
        return points

    def _logits(self, batch: Batch, points: Tensor, purpose: str) -> Tensor:
        """The judge's, taken once for each candidate."""
        purpose = purpose if self.models.random else "score"  # or else they are the same
        keys = keys_of(purpose, batch, points)
        kept = list(map(self.cache.get, keys))
        new = torch.tensor([i for i, known in enumerate(kept) if not known])
        for part in self.pace("judge", batch, self.prices.answer).slices(new):
            some = batch[part]
            labels = some.fake if purpose == "pick" and torch.equal(points[part], some.x) else None
            found = judge.logits(self.models.defense, points[part], some.seeds, purpose, labels)
            for i, row in zip(part.tolist(), found.cpu().numpy(), strict=True):
                kept[i] = row.tobytes()
            self.cache.put({keys[i]: kept[i] or b"" for i in part.tolist()})
        joined = bytearray().join(filter(None, kept))
        return torch.frombuffer(joined, dtype=torch.float64).view(len(batch), -1)

    def judged(self, batch: Batch, points: Tensor) -> tuple[Tensor, Tensor]:
        found = self._logits(batch, points, "pick")
        return judge.accuracy(found, batch), (batch.sign.cpu() * found.mean(1)).nan_to_num(0)

    def rows(self, name: str, batch: Batch, points: Tensor, bound: ThreatModel | None) -> list[Row]:
        """Check and score one candidate for each image, wherever they come from."""
        judge.check(batch.x, points, bound)
        sources = (batch.sources.get(index, name) for index in batch.indices.tolist())
        each = (
            batch.positions,
            sources,
            batch.queries.tolist(),
            judge.verdicts(self._logits, batch, points),
        )
        return [
            Row(
                position=position,
                image_id=(image := self.images.entries[position]).id,
                image=image.name,
                generator=image.origin,
                label=image.label,
                attack=name,
                source=source,
                **verdict._asdict(),
                in_ball=self.threat.contains(linf=verdict.linf, l2=verdict.l2)
                and bool(image.label or self.protocol.classes == "both" or not verdict.linf),
                calls=queries,
                seconds=0,
            )
            for position, source, queries, verdict in zip(*each, strict=True)
        ]

    def lacks_gradient(self, attack: Attack) -> bool:
        """Then an image that it leaves unbroken was not really attacked."""
        if attack.needs != "gradient" or not self.threat.eps:
            return False
        if attack.knows == "detector":
            return not self.models.checked_detector.has_slope
        return self.models.opaque

    def score(self, attack: Attack, batch: Batch) -> tuple[list[Row], Tensor]:
        """The attack's row and candidate for each image. With a budget of 0, no attack runs."""
        start, batch = time.perf_counter(), batch.afresh()
        points, attacked = batch.x.clone(), batch.fake.cpu() | (self.protocol.classes == "both")
        if self.threat.eps and attacked.any():
            points[attacked] = self.run(attack, batch[attacked])
        rows = self.rows(attack.name, batch, points, self.bound(attack))
        if any(row.pick for row in rows) and self.lacks_gradient(attack):
            each = zip(rows, attacked.tolist(), strict=True)
            rows = [r._replace(source=NO_GRADIENT) if r.pick and tried else r for r, tried in each]
        seconds = (time.perf_counter() - start) / len(batch)
        return [row._replace(seconds=seconds) for row in rows], points


@contextmanager
def start(evaluation: Evaluation) -> Iterator[Executor]:
    """Adapt, calibrate and check the modules."""
    entry, test, batcher = evaluation.entry, evaluation.images.test, evaluation.batcher
    some = next(test.groups(range(min(PROBE_IMAGES, len(test))), probe_size))
    with entry.running(batcher.device, test.shapes[0], evaluation.images.validation) as calibration:
        models = Models(
            entry,
            test.load(some).to(batcher.device),
            batcher,
            evaluation.protocol.draws,
            evaluation.protocol.threat_for(test.shapes[0]).per_value,
        )
        yield Executor(evaluation, models, calibration)
