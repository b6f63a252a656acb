"""The settings of a training run."""

from typing import Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt


class Recipe(BaseModel, frozen=True, extra="forbid"):
    """The schedule is one cycle, and the images are cropped at random and mirrored."""

    epochs: PositiveInt = 10
    batch_size: PositiveInt = 128
    lr: PositiveFloat = 2e-3
    weight_decay: float = Field(0.05, ge=0)
    seed: NonNegativeInt = 0
    optimizer: Literal["adamw", "muon"] = Field("adamw", exclude_if=lambda name: name == "adamw")
    # The share of the run that the weights' moving average remembers. With 0 there is none.
    average: float = Field(0, ge=0, le=1, exclude_if=lambda share: not share)
