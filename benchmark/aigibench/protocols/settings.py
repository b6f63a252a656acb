"""The kinds of setting that a protocol is made of."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, NonNegativeFloat, PositiveFloat, PositiveInt

from aigibench.errors import UserError


def parse_eps(value: object) -> float:
    """A budget on the [0,1] scale, from a number or a fraction such as `8/255`."""
    levels, slash, of = str(value).partition("/")
    try:
        eps = float(levels) / float(of if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise UserError(
            f"eps must be a number or a fraction such as 8/255, not {value!r}."
        ) from None
    if eps >= 1 and not slash:
        raise UserError(
            f"eps is on the [0,1] scale, so {eps:g} is no limit. Did you mean {eps:g}/255?"
        )
    if not 0 <= eps <= 1:
        raise UserError(f"eps must be between 0 and 255/255, not {value}.")
    return eps


Eps = Annotated[float, BeforeValidator(parse_eps)]


class Settings(BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class Steps(Settings):
    steps: PositiveInt


class Pgd(Steps):
    step: PositiveFloat  # as a share of eps


class SmallPgd(Pgd):
    eps: Eps


class Paths(Pgd):
    points: PositiveInt


class CarliniWagner(Steps):
    kappa: NonNegativeFloat
    rounds: PositiveInt
    lr: PositiveFloat


class Square(Settings):
    queries: PositiveInt


class Spatial(Settings):
    tries: PositiveInt
    degrees: NonNegativeFloat
    pixels: NonNegativeFloat
