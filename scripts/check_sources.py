"""Download the weights of every card and the images of every dataset, and check their hashes.

`python scripts/check_sources.py [NAME ...]` fails if any is missing or has changed. To test the
sources and not your copies, run it with empty caches and without AIGIBENCH_DATA.
"""

import sys
from collections.abc import Callable
from functools import partial

from aigibench import load_model, names
from aigibench.data import catalog, index, order, sources
from aigibench.data.dataset import Dataset
from aigibench.entries import cards, checkpoints, factories
from aigibench.errors import UserError, blaming, unknown

Check = Callable[[], str]
# Of a zip that is too large to fetch whole. Reading an image checks its CRC.
SAMPLED_IMAGES = 32


def weights(source: cards.Weights) -> str:
    checkpoints.fetch(source)
    return "the sha256 matches" if source.sha256 else "it downloads, but no sha256 is known"


def card(name: str, source: cards.Weights) -> str:
    found = weights(source)
    load_model(name)
    return f"{found}, and it fits the detector"


def dataset(name: str) -> str:
    source = Dataset(name)
    test, spec = order.digest(source.test), catalog.spec(name)
    if spec.large:
        read = list(sources.read(index.entries(source.test[:SAMPLED_IMAGES])))
        return f"its digest is {test}, and {len(read)} images match their CRC"
    validation = order.digest(source.for_calibration())
    if test != spec.digest or spec.validation_digest not in (None, validation):
        raise UserError(f"These are not the official images: test {test}, validation {validation}.")
    return "the digest matches"


def checks() -> dict[str, Check]:
    found: dict[str, Check] = {}
    for name, path in names.available("checkpoint").items():
        if (source := cards.read(path).weights).downloads:
            found[name] = partial(card, name, source)
    for kind in ("detector", "defense"):
        for module in (factories.zoo_module(kind, name) for name in names.available(kind)):
            for fields in (
                vars(module)[key] for key in ("BACKBONE", "START") if key in vars(module)
            ):
                found[fields["repo"]] = partial(weights, cards.Weights(**fields))
    for name in names.available("dataset"):
        if not catalog.spec(name).bundled:
            found[name] = partial(dataset, name)
    return found


def main(wanted: list[str]) -> int:
    known, failed = checks(), False
    for name in wanted or known:
        try:
            if name not in known:
                raise unknown("source", name, known)
            with blaming("It cannot be checked"):
                print(f"ok      {name}: {known[name]()}", flush=True)
        except UserError as error:
            print(f"FAILED  {name}: {error}", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
