"""Golden rows: what each released protocol gives for a few entries on `starter`.

`python tests/golden.py` records those of a protocol version that has none yet. It never replaces a
file: if the rows move, the protocol's version must rise.
"""

import hashlib
import json
import tempfile
from pathlib import Path
from unittest import mock

import torch

import aigibench
from aigibench import devices, protocols

FOLDER = Path(__file__).parent / "data" / "golden"
# Model, defense, options and images. Random defenses are slow, so they get fewer images.
ENTRIES = {
    "none": ("npr.starter", "none", {}, 6),
    "trim": ("npr.starter", "trim", {}, 6),
    "trim-crop": ("npr.starter", "trim", {"denoiser": "crop"}, 2),
    "jpeg": ("npr.starter", "jpeg", {}, 4),
    "smoothing": ("npr.starter", "smoothing", {"samples": 1}, 2),
    "robust": ("smoothcnn.cifake-bounded-at", "none", {}, 6),
}
CASES = [(protocol, entry) for protocol in ("quick", "zou") for entry in ENTRIES]
CASES += [("standard", "robust")]


def path_of(protocol, entry):
    return FOLDER / f"{protocol}-{protocols.load(protocol).version}-{entry}.json"


def arithmetic():
    """Equal on two machines if they round a network's gradient alike."""
    x = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0)).requires_grad_()
    (gradient,) = torch.autograd.grad(aigibench.load_model("npr.starter").network(x).sum(), x)
    return hashlib.sha256(gradient.numpy().tobytes()).hexdigest()[:16]


def rows(protocol, entry):
    model, defense, options, n = ENTRIES[entry]
    with (
        tempfile.TemporaryDirectory() as results,
        mock.patch.object(devices, "has_bfloat16", lambda device: False),
    ):
        settings = {"options": options, "protocol": protocol, "n": n, "device": "cpu"}
        found = aigibench.evaluate(model, defense, results=results, **settings).rows
    return [
        [
            r.position,
            r.attack,
            r.correct,
            r.pick,
            r.source,
            r.calls,
            round(r.score, 4),
            round(r.l2, 4),
        ]
        for r in found
    ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    FOLDER.mkdir(exist_ok=True)
    for case in CASES:
        if not path_of(*case).exists():
            lines = ",\n".join(map(json.dumps, rows(*case)))
            path_of(*case).write_text(
                f'{{"arithmetic": "{arithmetic()}", "rows": [\n{lines}\n]}}\n'
            )
