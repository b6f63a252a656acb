"""How numbers are written, wherever they appear."""

from collections.abc import Collection


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def span(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{percent(low)}-{percent(high)}"


def duration(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"


def milliseconds(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 10 else f"{ms:.2f} ms"


def megaflops(flops: int | None) -> str:
    return "-" if flops is None else f"{flops / 1e6:,.1f}"


def budget(eps: float, norm: str, side: int | None) -> str:
    """In L-inf, a whole number of 8-bit levels is a fraction. With `side`, it grows with size."""
    if norm == "l2":
        return f"L2 {eps:.4g}" + f" per {side} px of side" * bool(side)
    return f"{eps * 255:.0f}/255" if abs(eps * 255 - round(eps * 255)) < 1e-6 else f"{eps:.4g}"


def extent(fractions: Collection[float]) -> str:
    """From the lowest to the highest, in percent."""
    return " to ".join(dict.fromkeys(f"{percent(end(fractions))}%" for end in (min, max)))
