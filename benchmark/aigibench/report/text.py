"""How numbers are written, wherever they appear."""


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def span(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{percent(low)}-{percent(high)}"


def budget(eps: float) -> str:
    return f"{eps * 255:.4g}/255"
