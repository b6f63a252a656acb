"""Which device runs the work, and in what precision."""

import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch

from aigibench.errors import UserError

_BLOCK = 31 * 2**20  # just under the most that glibc takes from its heap


def choose(name: str | None) -> torch.device:
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    usable = ["cpu"] + [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    name = f"cuda:{torch.cuda.current_device()}" if name == "cuda" and usable[1:] else str(name)
    if name not in usable:
        raise UserError(
            f"There is no device {name!r} here. Choose from: auto, {', '.join(usable)}."
        )
    return torch.device(name)


def current(device: torch.device) -> AbstractContextManager[object]:
    """Inside, this is the GPU whose generator gets seeded."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU's allocator has no error class of its own.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "CPUAllocator" in str(error)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    kind = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return f"CPU ({kind}), {torch.get_num_threads()} threads"


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """glibc hands a freed activation back to the system, and faults it in again on the next pass.

    That takes a third of a small model's time. It only hands back the top of its heap, so a block
    that is held above 512 MB of untouched address space keeps that much for reuse.
    """
    np.empty(_BLOCK, np.uint8)  # once such a block is freed, smaller ones come from the heap
    top = [np.empty(_BLOCK // 2, np.uint8) for _ in range(2**30 // _BLOCK)].pop()
    yield
    del top


def _restore_precision(operation: Any, precision: str) -> None:
    operation.fp32_precision = "none"  # which follows the backend's, as it may have done before
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


@contextmanager
def exact(device: torch.device) -> Iterator[None]:
    """True float32, repeatable kernels and no compiling, whatever the caller has switched on."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    with ExitStack() as stack:
        with suppress(RuntimeError):  # torch has two APIs for this, and the older refuses a mix
            if (older := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, older)
                torch.set_float32_matmul_precision("highest")
        on_gpu = (backends.cuda.matmul, cudnn.conv, cudnn.rnn) * (device.type == "cuda")
        for operation in (mkldnn.matmul, mkldnn.conv, *on_gpu):
            if operation.fp32_precision not in ("none", "ieee"):
                stack.callback(_restore_precision, operation, operation.fp32_precision)
                operation.fp32_precision = "ieee"
        for name, value in (("deterministic", True), ("benchmark", False)):
            stack.callback(setattr, cudnn, name, getattr(cudnn, name))
            setattr(cudnn, name, value)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        if "torch._dynamo" in sys.modules:  # or else nothing has been compiled
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(current(device))
        yield
