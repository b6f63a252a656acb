"""Read checkpoint files safely, and load them strictly."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor, nn

from aigibench import files, github, hub
from aigibench.adapter import classes
from aigibench.entries import pickles, training_record
from aigibench.entries.cards import Weights
from aigibench.errors import UserError

log = logging.getLogger(__name__)

State = dict[str, Tensor]

_WRAPPERS = ("model", "state_dict", "model_state_dict", "net")
_NOT_WEIGHTS = re.compile("optim|sched|scaler|callback|loops|rng", re.IGNORECASE)
# What a training module holds beside its network.
_ACCESSORIES = re.compile(r"[^.]*(criterion|loss|metric|acc)", re.IGNORECASE)


class Checkpoint(NamedTuple):
    state: State
    labels: list[str]  # the class names that were saved with it
    record: training_record.Record | None


def _of_module(module: Mapping[str, Any]) -> State:
    """From the attributes of a module that was pickled whole."""
    state = {k: t for k, t in (module["_parameters"] | module["_buffers"]).items() if t is not None}
    for name, child in module["_modules"].items():
        state |= (
            {f"{name}.{k}": t for k, t in _of_module(vars(child)).items()}
            if child is not None
            else {}
        )
    return {
        k: t for k, t in state.items() if k not in module.get("_non_persistent_buffers_set", ())
    }


def _states(content: Any, key: str = "") -> Iterator[tuple[str, State]]:
    """Each set of weights in a file, and the key that it is under."""
    if "_modules" in getattr(content, "__dict__", ()):
        yield key, _of_module(vars(content))
    elif isinstance(content, Mapping):
        inner = {
            str(name): found
            for name, value in content.items()
            if not _NOT_WEIGHTS.search(str(name)) and (found := list(_states(value, str(name))))
        }
        own = {name: value for name, value in content.items() if isinstance(value, Tensor)}
        if usual := [name for name in _WRAPPERS if name in inner]:
            yield from inner[usual[0]]
        elif inner:
            yield from (state for found in inner.values() for state in found)
        elif any(tensor.ndim for tensor in own.values()):
            yield key, own


def read(path: Path) -> Checkpoint:
    """A safetensors or PyTorch file, out of any wrapping. No pickled code runs."""
    if not path.is_file():
        raise UserError(f"The checkpoint {path} does not exist.")
    try:
        load: Any = safetensors.torch.load_file if path.suffix == ".safetensors" else pickles.load
        content, record = load(path), training_record.read(path)
    except Exception as error:
        raise UserError(
            f"{path} is not a checkpoint of plain tensors ({type(error).__name__}). It may be cut "
            "off, a web page, or a program. TorchScript and exported programs are loaded by a "
            "function of your own, given as --model FILE.py:FACTORY."
        ) from error
    if not (found := list(_states(content))):
        raise UserError(f"Found no weights in {path}.")
    if len(found) > 1:
        listed = ", ".join(repr(key) for key, _ in found[:6])
        raise UserError(f"{path} holds several sets of weights, under {listed}. Save one alone.")
    return Checkpoint(found[0][1], classes.names_in(content), record)


def own_state(network: nn.Module) -> State:
    """What a checkpoint holds: everything but a zoo detector's frozen backbone."""
    state = network.state_dict()
    if not type(network).__module__.startswith("aigibench_zoo."):
        return state
    return {key: tensor for key, tensor in state.items() if not key.startswith("backbone.")}


def _renamed(state: State, expected: State, where: object) -> State:
    """With the model's own keys, if they differ only by the wrappers that were around either."""

    def bare(key: str) -> str:
        return re.sub(r"(^|(?<=\.))((module|_orig_mod)\.)+", "", key)

    wanted = {bare(key): key for key in expected}
    given = {bare(key): tensor for key, tensor in state.items()}
    needed = [key for key in wanted if not key.endswith("num_batches_tracked")]
    if state.keys() == expected.keys() or len(given) < len(state) or not needed:
        return state
    # The file has a prefix, as Lightning's `model.`, or else the model has one.
    fronts = {key.removesuffix(needed[0]) for key in given if f".{key}".endswith(f".{needed[0]}")}
    fronts = {front for front in fronts if all(front + key in given for key in needed)}
    if len(fronts) > 1 and "" not in fronts:
        raise UserError(f"{where} fits the model twice, under {' and '.join(sorted(fronts))}")
    if front := min(fronts, default=""):
        kept = (key for key in given if key.startswith(front) or not _ACCESSORIES.match(key))
        given = {key.removeprefix(front): given[key] for key in kept}
    elif not fronts and (ends := [key for key in given if needed[0].endswith(f".{key}")]):
        front = needed[0].removesuffix(max(ends, key=len))
        given = {front + key: tensor for key, tensor in given.items()}
    return {wanted.get(key, key): tensor for key, tensor in given.items()}


def load(network: nn.Module, state: State, where: object) -> None:
    """Every tensor must be there, with its shape, and nothing else."""
    expected = {key: t for key, t in own_state(network).items() if isinstance(t, Tensor)}
    state = _renamed(state, expected, where)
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


def _local_copy(weights: Weights) -> Path | None:
    """A file of that name and hash, in `$AIGIBENCH_DATA` or in one of its folders."""
    if not (weights.sha256 and (root := files.local_copy("."))):
        return None
    for folder in (root, *sorted(root.glob("*/"))):
        if os.path.isfile(path := folder / Path(weights.file).name):  # noqa: PTH113 - never raises
            if hub.file_sha256(path) == weights.sha256:
                return path
            log.warning("Not using %s: its sha256 is not the card's.", path)
    return None


def fetch(weights: Weights, folder: Path | None = None, way_out: str = "") -> Checkpoint:
    """The file that a card points to, checked against its hash."""
    if weights.url or weights.github:
        url = weights.url or f"{github.ENDPOINT}/{weights.github}"
        keep = "put it in the folder that AIGIBENCH_DATA names, or " if weights.sha256 else ""
        way_out = f"Get {Path(weights.file).name} from {url} and {keep}pass it with --checkpoint."
    if (weights.downloads or weights.url) and (copy := _local_copy(weights)):
        found = read(copy)
    elif weights.repo:
        found = hub.download(
            weights.repo,
            weights.file,
            revision=weights.revision,
            sha256=weights.sha256,
            load=read,
            way_out=way_out or "Check the connection, or put the file in the Hub's cache.",
        )
    elif weights.github and weights.revision and weights.sha256:
        pinned = weights.github, weights.revision, weights.file, weights.sha256
        found = read(github.file(*pinned, way_out))
    elif weights.url or folder is None:
        raise hub.Unreachable(f"These weights have no copy on the Hub. {way_out}")
    else:
        found = read(path := folder / weights.file)
        if weights.sha256 and hub.file_sha256(path) != weights.sha256:
            raise UserError(f"{path} is not the file that its card describes: the sha256 differs.")
    return found._replace(state={weights.prefix + key: t for key, t in found.state.items()})
