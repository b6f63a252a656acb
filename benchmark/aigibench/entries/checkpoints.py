"""Read checkpoint files safely, and load them strictly."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from aigibench import hub
from aigibench.entries.cards import Weights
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
            # Training scripts often save their arguments beside the weights.
            with torch.serialization.safe_globals([argparse.Namespace]):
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


def own_state(network: nn.Module) -> dict[str, Tensor]:
    """What a checkpoint holds: everything but a zoo detector's frozen backbone."""
    state = network.state_dict()
    if not type(network).__module__.startswith("aigibench_zoo."):
        return state
    return {key: tensor for key, tensor in state.items() if not key.startswith("backbone.")}


def load(network: nn.Module, state: dict[str, Tensor], where: object) -> None:
    """Every tensor must be there, with its shape, and nothing else."""
    expected = own_state(network)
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
    network.load_state_dict(state, strict=False)


def fetch(weights: Weights, folder: Path | None = None, way_out: str = "") -> dict[str, Tensor]:
    """The tensors that a card points to, checked against its hash."""
    if weights.url:
        way_out = f"Get {Path(weights.file).name} from {weights.url} and pass it with --checkpoint."
    if weights.repo:
        state = hub.download(
            weights.repo,
            weights.file,
            revision=weights.revision,
            sha256=weights.sha256,
            load=read,
            way_out=way_out or "Check the connection, or put the file in the Hub's cache.",
        )
    elif weights.url or folder is None:
        raise UserError(f"These weights have no copy on the Hub. {way_out}")
    else:
        state = read(path := folder / weights.file)
        if weights.sha256 and hub.file_sha256(path) != weights.sha256:
            raise UserError(f"{path} is not the file that its card describes: the sha256 differs.")
    return {weights.prefix + key: tensor for key, tensor in state.items()}
