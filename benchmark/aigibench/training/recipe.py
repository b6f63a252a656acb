"""The settings of a training run."""

from pydantic import BaseModel, NonNegativeInt, PositiveFloat, PositiveInt


class Recipe(BaseModel, frozen=True, extra="forbid"):
    """AdamW on binary cross-entropy with a one-cycle schedule, random crops and mirror images."""

    epochs: PositiveInt = 10
    batch_size: PositiveInt = 128
    lr: PositiveFloat = 2e-3
    weight_decay: float = 0.05
    seed: NonNegativeInt = 0
