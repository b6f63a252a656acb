"""Which device runs the work, and in what precision."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from aigibench.errors import UserError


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


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    kind = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return f"CPU ({kind}), {torch.get_num_threads()} threads"


def keep_freed_memory() -> None:
    """glibc hands a freed activation back to the system, and faults it in again on the next pass.

    That takes a third of a small model's time. This lasts for the rest of the process.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)


@contextmanager
def exact(device: torch.device) -> Iterator[None]:
    """True float32 and repeatable kernels, whatever the caller has switched on."""
    with ExitStack() as stack:
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(
                torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            )
        yield
