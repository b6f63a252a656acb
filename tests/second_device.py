"""A simulated GPU, `sim:0`, whose tensors keep their values in the CPU's memory.

    python tests/second_device.py eval --model npr --defense trim

It refuses what CUDA refuses: a mix of devices (but for scalars, and for CPU indices into a device
tensor), a device index into a CPU tensor, a CPU generator, and `.numpy()`. Its generator moves as
CUDA's does, it divides by a scalar through the reciprocal, and `SYNCS` counts the calls that would
make the host wait. It knows nothing of cuDNN, TF32, autocast, atomics or a memory limit.

Importing this file registers the device for the rest of the process.
"""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

import torch
from torch.utils import backend_registration

aten = torch.ops.aten
SYNCS = Counter()  # by the line that caused them
_WAITING = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2", "bincount"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index"}
_VIEWS = ["as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"]
_VIEWS += [f"set_.source_{kind}" for kind in ("Storage_storage_offset", "Tensor", "Storage")]
# torch has kernels of its own for these on any backend, which would not reach the fallback.
_KERNELS = ["convolution", "convolution_backward", "index.Tensor", "native_layer_norm"]
_KERNELS += ["native_group_norm", "_fused_adamw_", "_fused_adamw_.tensor_lr"]


class Philox:
    """A seed and an offset. As on an H100, one image and two move the offset equally far."""

    seed = offset = 0

    def manual_seed(self, seed):
        self.seed, self.offset = seed, 0

    def get_state(self, device=None):
        return torch.tensor([self.seed, self.offset]).view(torch.uint8)

    def set_state(self, state, device=None):
        self.seed, self.offset = state.view(torch.int64).tolist()

    def draw(self, values, operation):
        kept = torch.get_rng_state()
        torch.default_generator.manual_seed(hash((self.seed, self.offset)) % 2**32)
        threads = 256 * max(1, min(132 * 8, -(-values // 256)))
        self.offset += 4 * ((values - 1) // (4 * threads) + 1)
        try:
            return operation()
        finally:
            torch.set_rng_state(kept)


GENERATOR = Philox()


class Backend(backend_registration._DummyBackendModule):
    manual_seed_all = GENERATOR.manual_seed
    get_rng_state, set_rng_state = GENERATOR.get_state, GENERATOR.set_state

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


backend_registration._setup_privateuseone_for_python_backend("sim", Backend())
SIM, CPU = torch.device("sim:0"), torch.device("cpu")
_CPU_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def _on_device(value):
    return isinstance(value, torch.Tensor) and value.device.type == "sim"


def _storage(host):
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), SIM, host.nbytes())
    storage.host = host
    return storage


def _alias(tensor, host):
    layout = host.storage_offset(), host.shape, host.stride()
    set_storage = aten.set_.source_Storage_storage_offset
    set_storage.redispatch(_CPU_KEY, tensor, _storage(host.untyped_storage()), *layout)
    return tensor


def _up(host):
    tensor = _alias(torch._C._acc.create_empty_tensor((0,), host.dtype), host)
    torch._C._set_conj(tensor, host.is_conj())
    return tensor


def _down(tensor):
    if (host := getattr(tensor.untyped_storage(), "host", None)) is None:
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(host, *layout)


def _sync(kind):
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals["__name__"].split(".")[0] in ("torch", __name__):
        frame = frame.f_back
    SYNCS[f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno} {kind}"] += 1


def _each(function, value):
    if type(value) in (list, tuple):
        return type(value)(_each(function, item) for item in value)
    return function(value)


def _allowed_indices(tensor, indices):
    if not _on_device(tensor):
        raise RuntimeError("indices should be on the CPU, as the indexed tensor is")
    for index in (index for index in indices if index is not None):
        if not _on_device(index) or index.dtype == torch.bool:
            _sync("index")
    return set(map(id, indices))


def _run(operation, *args, **kwargs):
    name = operation._schema.name.partition("::")[2]
    if name in _WAITING:
        _sync(name)
    indices = _allowed_indices(*args[:2]) if name in _INDEXING else ()
    lowered = []

    def lower(value):
        if _on_device(value):
            lowered.append((value, host := _down(value), host.shape, host.data_ptr()))
            return host
        if isinstance(value, torch.Tensor) and value.ndim and id(value) not in indices:
            raise RuntimeError(f"Expected all tensors to be on the same device ({operation})")
        if isinstance(value, torch.Generator):
            raise RuntimeError("Expected a generator of the device, but found the CPU's")
        return CPU if isinstance(value, torch.device) else value

    def lift(value):
        given = (tensor for tensor, host, *_ in lowered if host is value)
        found = next(given, value)
        return _up(found) if isinstance(found, torch.Tensor) and not _on_device(found) else found

    by_scalar = name == "div" and not _on_device(args[1]) and not kwargs.get("rounding_mode")
    args, kwargs = _each(lower, args), {key: _each(lower, value) for key, value in kwargs.items()}
    if by_scalar and "out" in kwargs and kwargs["out"].dtype == torch.float32:
        operation, args = aten.mul.out, (args[0].float(), 1 / torch.as_tensor(args[1]).float())
    if name in ("remainder", "fmod", "bitwise_and", "bitwise_or") and "Tensor" in str(operation):
        args = map(torch.as_tensor, args)
    call = partial(operation, *args, **kwargs)
    if torch.Tag.nondeterministic_seeded in operation.tags and "attention" not in name:
        call = partial(GENERATOR.draw, lowered[0][1].numel() if lowered else 1, call)
    with torch.autocast("cpu", enabled=False):
        result = call()
    for tensor, host, *before in lowered:
        if [host.shape, host.data_ptr()] != before:
            _alias(tensor, host)
    return _each(lift, result)


def _copy(source, target, non_blocking=False):
    if _on_device(source) != _on_device(target):
        _sync("copy")
    values = _down(source) if _on_device(source) else source.detach()
    if _on_device(source) and source.is_conj():
        values = values.conj()
    (_down(target) if _on_device(target) else target.detach()).copy_(values)
    return target


def _operation(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


_any, _aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_any.fallback(_run, "PrivateUse1")
_aten.impl("_copy_from", _copy, "PrivateUse1")
for _name in _VIEWS:
    _aten.impl(_name, partial(_operation(_name).redispatch, _CPU_KEY), "PrivateUse1")
for _name in _KERNELS:
    _aten.impl(_name, partial(_run, _operation(_name)), "PrivateUse1")


def install():
    """Make aigibench take the device for its GPU."""
    from aigibench import devices, randomness

    def deepcopy(tensor, memo, plain=torch.Tensor.__deepcopy__):  # a storage needs an allocator
        if not _on_device(tensor):
            return plain(tensor, memo)
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)

    def restore(storage, place):
        return _storage(storage) if place.startswith("sim") else None

    torch.autograd.set_multithreading_enabled(False)
    torch.Tensor.__deepcopy__ = deepcopy
    torch.serialization.register_package(1, lambda storage: None, restore)
    torch.cuda.manual_seed = GENERATOR.manual_seed
    torch.cuda.get_rng_state, torch.cuda.set_rng_state = GENERATOR.get_state, GENERATOR.set_state
    devices.choose = lambda name: CPU if name == "cpu" else SIM
    devices.has_bfloat16 = lambda device: False
    randomness._gpus = lambda: [0]


if __name__ == "__main__":
    install()
    from aigibench.cli import main

    try:
        main()
    finally:
        print(*SYNCS.most_common(25), sep="\n", file=sys.stderr)
