"""A detector that only gives answers: a plain function, or an ONNX file."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from aigibench.adapter import outputs
from aigibench.errors import UserError, blaming, imported

_ONNX_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}


class Memory(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def put(self, records: dict[bytes, bytes]) -> None: ...


class CallFailed(UserError):
    """The black box gave no answer, which says nothing about the image."""


class BlackBox(nn.Module):
    """It counts the images that it sends. With a `memory`, none is sent twice."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.calls = name, 0
        self.memory: Memory | None = None

    def encoded(self, x: Tensor) -> np.ndarray:
        raise NotImplementedError

    def ask(self, images: np.ndarray) -> Any:
        raise NotImplementedError

    def _scores(self, images: np.ndarray) -> np.ndarray:
        self.calls += len(images)
        with blaming(f"A call of {self.name} failed", CallFailed):
            with torch._C.DisableTorchFunction():  # nothing listens inside a black box
                output = self.ask(images)
            scores = outputs.scores(output, len(images)).detach().cpu().double().numpy()
        if np.isnan(scores).any():
            raise CallFailed(f"{self.name} gave no number for an image.")
        return scores

    def forward(self, x: Tensor) -> Tensor:
        with torch._C.DisableTorchFunction():
            images = self.encoded(x.detach().cpu().contiguous())
        if self.memory is None:
            return torch.tensor(self._scores(images))
        keys = [hashlib.sha256(repr(i.shape).encode() + i.tobytes()).digest()[:16] for i in images]
        if new := {key: i for i, key in enumerate(keys) if self.memory.get(key) is None}:
            found = self._scores(images[list(new.values())])
            self.memory.put({key: row.tobytes() for key, row in zip(new, found, strict=True)})
        return torch.tensor(np.stack([np.frombuffer(self.memory.get(key) or b"") for key in keys]))


def _levels(x: Tensor) -> Tensor:
    return (255 * x).round_().clamp_(0, 255).byte()


class Function(BlackBox):
    """From a list of Pillow images to their scores."""

    def __init__(self, function: Callable[[list[Image.Image]], Any], name: str) -> None:
        super().__init__(name)
        self.__wrapped__ = function
        self.random = getattr(function, "random", False)

    def encoded(self, x: Tensor) -> np.ndarray:
        return _levels(x).permute(0, 2, 3, 1).contiguous().numpy()

    def ask(self, images: np.ndarray) -> Any:
        output = self.__wrapped__(list(map(Image.fromarray, images)))
        if isinstance(output, list | tuple | Iterator):
            return np.array(list(output), np.float64)
        return output


class Onnx(BlackBox):
    """Its one input takes RGB: floats in [0,1] or 8-bit values, with the colours first or last."""

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(name)
        runtime = imported("onnxruntime")
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = torch.get_num_threads(), 4
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with blaming(f"Cannot load {path}"), path.open("rb") as file:
            self.register_buffer(
                "sha256", torch.tensor(list(hashlib.file_digest(file, "sha256").digest()))
            )
            self._session = runtime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        inputs = self._session.get_inputs()
        shape, kind = (inputs[0].shape, inputs[0].type[7:-1]) if len(inputs) == 1 else ([], "")
        if len(shape) != 4 or 3 not in (shape[1], shape[3]) or kind not in _ONNX_TYPES:
            found = " and ".join(f"{each.type} {each.shape}" for each in inputs)
            raise UserError(f"{name} must take one batch of RGB images, but it takes {found}.")
        self._input, self._type, self._colours_last = (
            inputs[0].name,
            _ONNX_TYPES[kind],
            shape[1] != 3,
        )
        sides = tuple(shape[1:3] if self._colours_last else shape[2:])
        self.size = sides if all(isinstance(side, int) for side in sides) else None

    def encoded(self, x: Tensor) -> np.ndarray:
        x = _levels(x) if self._type is np.uint8 else x
        x = x.permute(0, 2, 3, 1) if self._colours_last else x
        return np.ascontiguousarray(x.numpy(), self._type)

    def ask(self, images: np.ndarray) -> Mapping[str, Any]:
        names = (output.name for output in self._session.get_outputs())
        return dict(zip(names, self._session.run(None, {self._input: images}), strict=True))
