"""The stored format. Changing it takes a new `FORMAT` and a tested migration."""

from datetime import datetime
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import pyarrow as pa

FORMAT = 1


class Row(NamedTuple):
    """One image under one attack."""

    position: int
    image_id: str
    image: str
    generator: str
    label: int
    attack: str
    source: str
    correct: float
    pick: float
    correct_8bit: float
    score: float
    linf: float
    l2: float
    in_ball: bool
    calls: int
    seconds: float


class Total(NamedTuple):
    """One column over the first `n` images."""

    n: int
    attack: str
    accuracy: float
    low: float
    high: float
    real: float | None
    fake: float | None
    accuracy_8bit: float
    median_l2: float | None


class Run(NamedTuple):
    run_id: str
    model: str
    defense: str
    dataset: str
    protocol: str
    eps: float
    seed: int
    preprocess: str
    official_n: int | None
    model_hash: str
    defense_hash: str
    images_hash: str
    protocol_hash: str
    protocol_settings: str
    calibration: str
    versions: str
    hardware: str
    started: datetime
    updated: datetime
    seconds: float
    inference_ms: float
    skipped: int
    flags: list[str]
    totals: list[Total]
    format: int = FORMAT


_TYPES = {
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bool: pa.bool_(),
    datetime: pa.timestamp("s"),  # UTC
}


def _arrow(kind: Any) -> pa.DataType:
    if get_origin(kind) is list:
        return pa.list_(_arrow(get_args(kind)[0]))
    if get_args(kind):  # optional
        return _arrow(get_args(kind)[0])
    return _TYPES.get(kind) or pa.struct([(k, _arrow(v)) for k, v in get_type_hints(kind).items()])


RUNS = pa.schema(_arrow(Run))
IMAGES = pa.schema([("run_id", pa.string()), *_arrow(Row)])
