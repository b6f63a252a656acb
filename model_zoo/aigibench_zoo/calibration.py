"""What the defenses that set a threshold at a quantile have in common."""

import math


def too_few(share: float, counts: dict[str, int]) -> list[str]:
    """A note, if any threshold has too few images to leave only `share` of clean ones beyond it.

    `counts` gives each threshold's images. A new image lies beyond the most extreme of n others
    once in n + 1 times, and no quantile can lie further out than that.
    """
    needed = math.ceil(1 / share) - 1
    short = [
        f"{name} has {count}, so expect {1 / (count + 1):.1%} or more"
        if count
        else f"{name} has none"
        for name, count in counts.items()
        if count < needed
    ]
    if not short:
        return []
    return [
        f"Too few validation images: a threshold needs {needed} to invert only {share:.1%} of "
        f"clean answers; {'; '.join(short)}."
    ]
