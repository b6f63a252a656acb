"""Read checkpoint files safely, and load them strictly."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from aigibench.errors import UserError

_WRAPPERS = ("model", "state_dict", "model_state_dict", "net")


def read(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors or PyTorch file, out of any wrapping. No pickled code runs."""
    if not path.is_file():
        raise UserError(f"The checkpoint {path} does not exist.")
    state: Any
    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(
            f"{path} is not a checkpoint of plain tensors ({type(error).__name__}). It may be cut "
            "off, a web page, or a pickle of code; save `model.state_dict()` instead of the model."
        ) from error
    while isinstance(state, Mapping) and (
        inner := [state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)]
    ):
        state = inner[0]
    if not isinstance(state, Mapping) or not all(isinstance(t, Tensor) for t in state.values()):
        raise UserError(f"Found no weights in {path}, on their own or under one of {_WRAPPERS}.")
    return dict(state)


def load(network: nn.Module, state: dict[str, Tensor], where: object) -> None:
    expected = network.state_dict()
    for prefix in ("module.", "_orig_mod.", "module."):  # DataParallel's and torch.compile's
        if state.keys() != expected.keys() and all(key.startswith(prefix) for key in state):
            state = {key.removeprefix(prefix): tensor for key, tensor in state.items()}
    faults = {
        "lacks": [k for k in expected if k not in state and not k.endswith("num_batches_tracked")],
        "has unexpected": [key for key in state if key not in expected],
        "has the wrong shape for": [
            key for key in state if key in expected and state[key].shape != expected[key].shape
        ],
    }
    found = [
        f"{fault} {', '.join(keys[:3])}" + (f" and {len(keys) - 3} more" if keys[3:] else "")
        for fault, keys in faults.items()
        if keys
    ]
    if found:
        raise UserError(f"{where} does not fit the model: it {'; it '.join(found)}.")
    network.load_state_dict({**expected, **state})
