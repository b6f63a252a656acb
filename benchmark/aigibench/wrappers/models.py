"""The models that one run's attacks search on."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from torch import Tensor

from aigibench.entries.entry import Entry
from aigibench.threat_model import ThreatModel
from aigibench.wrappers.accelerate import MixedPrecision, accelerate
from aigibench.wrappers.batch import Model
from aigibench.wrappers.batching import MicroBatcher
from aigibench.wrappers.checked import CheckedModule
from aigibench.wrappers.eot import margin_model
from aigibench.wrappers.margin import MarginModel
from aigibench.wrappers.surrogates import Surrogates


class Models:
    """Of an entry that is running. `defense` is the real one, which the judge calls too."""

    def __init__(
        self, entry: Entry, probe: Tensor, batcher: MicroBatcher, draws: int, eps: float = 0
    ) -> None:
        self.undefended, self._eps = not entry.defended, eps
        checked = CheckedModule(entry.detector, probe, f"The model {entry.detector.name}")
        self.checked_detector = checked
        if entry.defended:
            checked = CheckedModule(entry.defense, probe, f"The defense {entry.defense_name}")
        self.defense, self.random = margin_model(checked, batcher, draws), checked.random
        self.checked = list(dict.fromkeys([self.checked_detector, checked]))

    @cached_property
    def _accelerated(self) -> tuple[MarginModel, bool]:
        forward, has_bfloat16 = accelerate(self.checked_detector)
        plain = margin_model(self.checked_detector, self.defense.batcher, draws=1)
        return replace(plain, forward=forward, margin_offset=1e-4), has_bfloat16

    @property
    def detector(self) -> MarginModel:
        """The detector alone, in float32."""
        return self._accelerated[0]

    @property
    def detector_bf16(self) -> MarginModel | None:
        """What a search on this one misses is searched for again in float32."""
        exact, usable = self._accelerated
        return replace(exact, bfloat16=True, margin_offset=0.05) if usable else None

    def for_signs(self, threat: ThreatModel) -> Model:
        """The detector for PGD and APGD. bfloat16 rounds a pixel by up to 0.5/255."""
        if self.detector_bf16 is None or threat.per_value < 4 / 255:
            return self.detector
        return MixedPrecision(replace(self.detector_bf16, margin_offset=0), self.detector)

    @cached_property
    def search_defense(self) -> MarginModel:
        """The defense for searches, which without one is the detector's faster copy."""
        return self.detector if self.undefended and not self.random else self.defense

    @cached_property
    def _finder(self) -> Surrogates:
        bare = self.detector if self.checked_detector.differentiable else None
        return Surrogates(self.defense, bare, self.undefended, self._eps)

    def surrogates(self) -> Iterator[tuple[str, Model]]:
        """Every model whose gradient may lead to a point that the defense gets wrong."""
        return iter(self._finder)

    @property
    def transparent(self) -> bool:
        """Whether the defense's own gradient passes through all that it computes."""
        return self._finder.transparent

    @property
    def own(self) -> tuple[Model, Model]:
        """A transparent defense in float32, and in the quickest precision that it runs well in."""
        return self.search_defense, (self.undefended and self.detector_bf16) or self.search_defense

    @cached_property
    def opaque(self) -> bool:
        """Whether the answers depend on the image by a way that no surrogate follows."""
        return not self._finder.follow_the_defense and not self.defense.checked.ignores_images
