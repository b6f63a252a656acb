"""What `train` writes into the header of a weights file, so that a copy of it is complete."""

import base64
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors
from pydantic import BaseModel

from aigibench.entries.cards import Blueprint

KEY = "aigibench"


def short(ids: pa.ChunkedArray) -> np.ndarray:
    """The first 64 bits of each image's id."""
    return np.array([int(text[:16], 16) for text in ids.to_pylist()], dtype="<u8")


class Record(BaseModel):
    blueprint: Blueprint | None = None
    images: str  # the short ids of the training images, in Base64

    @staticmethod
    def of(ids: pa.ChunkedArray, blueprint: Blueprint | None = None) -> "Record":
        return Record(blueprint=blueprint, images=base64.b64encode(short(ids).tobytes()).decode())

    @property
    def trained_on(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.images), dtype="<u8")


def read(weights: Path) -> Record | None:
    """Checkpoints of version 0.2 list their images in a file beside them."""
    if weights.suffix == ".safetensors":
        with safetensors.safe_open(weights, "pt") as file:
            if text := (file.metadata() or {}).get(KEY):
                return Record.model_validate_json(text)
    beside = weights.with_suffix(".ids")
    return Record.of(pq.read_table(beside)["id"]) if beside.exists() else None
