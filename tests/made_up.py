"""Stored runs with chosen accuracies, for the pages to show. No model is run."""

import hashlib
import json
from datetime import datetime

from aigibench import protocols
from aigibench.results import identity
from aigibench.results.identity import Identity, Probes
from aigibench.results.origin import Origin
from aigibench.results.schema import Row, Run
from aigibench.results.store import Store

EPS = 8 / 255


def _row(position, attack, right):
    label, source = position % 2, "lower bare" if attack == "adaptive" else attack
    score = (1 + position) * (1 if right == label else -1)
    size = EPS * (attack != "clean")
    image = position, str(position), f"{position}.png", "", label
    return Row(*image, attack, source, *[float(right)] * 3, score, size, size, True, 1, 0)


def add(folder, model, defense="none", *, right, n=100, official_n=100, **more):
    """Under each attack of `right`, so many of the first images are right. Returns its id."""
    given = {"dataset": "cifake", "version": 3, "weights": "ship", "flops": None, "eps": EPS} | more
    dataset, version, eps = given["dataset"], given["version"], given["eps"]
    run_id = hashlib.sha256(repr((model, defense, n, given)).encode()).hexdigest()[:16]
    settings = json.loads(protocols.load("standard", eps).as_json()) | {"version": version}
    when = datetime(2027, 1, 1)
    run = Run(
        *(run_id, model, defense, dataset, "standard", eps, 0, "as they are", official_n),
        *(model, defense, dataset, f"{version} {eps}", json.dumps(settings), "null", "{}", "CPU"),
        *(when, when, 0, 1912.3, 0, [], []),
    )
    arguments = {"model": model, "defense": defense, "dataset": dataset}
    store = Store(folder, run_id)
    store.begin(run, Origin(arguments, given["weights"], flops=given["flops"]))
    code = f"{model.partition('.')[0]}@1", "none" if defense == "none" else f"{defense}@1"
    identity.write(folder, run_id, Identity(*code, "", run_id, "", Probes([], [], [], []), "cpu"))
    store.add([_row(i, attack, i < count) for attack, count in right.items() for i in range(n)])
    store.finish(run, n)
    return run_id


def held(clean, pgd, adaptive, **others):
    return {"clean": clean, "pgd": pgd, "adaptive": adaptive, **others}


def thumbnails(folder):
    """A board with a clear winner, rows that overlap, an older version and an unranked run."""
    recipe = {"weights": "recipe"}
    return {
        "best": add(folder, "smoothcnn.cifake", right=held(90, 80, 75), flops=9_000_000),
        "second": add(
            folder, "resnet18.cifake", right=held(70, 40, 30), flops=74_000_000, **recipe
        ),
        "third": add(folder, "resnet18.cifake", "fsqueeze", right=held(80, 60, 25), **recipe),
        "jpeg": add(folder, "npr.cifake", "jpeg", right=held(95, 84, 1), flops=70_091_776),
        "bare": add(folder, "npr.cifake", right=held(95, 0, 0), flops=70_091_776),
        "trim": add(folder, "npr.cifake", "trim", right=held(94, 100, 0), flops=140_183_552),
        "older": add(folder, "freqnet.cifake", right=held(75, 2, 0), version=2, **recipe),
        "short": add(folder, "univfd.cifake", right=held(8, 0, 0), n=8, **recipe),
    }


def published_detectors(folder):
    """On the whole ladder, with one defended row that the front page's picture leaves out."""
    ladder = {"dataset": "progan-mini", "weights": "download"}
    for model, defense, edits, transfer, queries in (
        ("ferretnet.progan", "none", 48, 20, 4),
        ("ladeda.progan", "none", 36, 12, 0),
        ("univfd.progan", "none", 82, 61, 33),
        ("univfd.progan", "trim", 80, 70, 52),
    ):
        right = held(99, 0, 0, edits=edits, transfer=transfer, queries=queries)
        add(folder, model, defense, right=right, **ladder)
