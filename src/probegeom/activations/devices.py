"""The device and the precision that a model runs in."""

from __future__ import annotations

import gc
import os
import re
import warnings
from typing import TYPE_CHECKING

import torch

from probegeom.errors import InputError

if TYPE_CHECKING:  # Running a model needs no pydantic.
    from probegeom.activations.settings import Dtype

# Only CUDA's allocator has a type for it. The CPU, MPS, cuBLAS and cuDNN raise a RuntimeError.
OUT_OF_MEMORY = re.compile(
    "out of memory|allocate memory|not enough memory|invalid buffer size|ALLOC_FAILED|bad_alloc",
    re.I,
)
SLURM_GPU_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")


def choose_device(device: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if device == "auto":
        if not any(available.values()):
            _mind_unusable_gpu()
        return torch.device(next((kind for kind, found in available.items() if found), "cpu"))
    chosen = torch.device(device)
    if not available.get(chosen.type, True):
        raise InputError(f"model.device={device}, but PyTorch finds no such device. Use auto.")
    if chosen.type == "cuda" and (chosen.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"model.device={device}, but PyTorch finds {count} GPUs. Use auto.")
    return chosen


def choose_dtype(dtype: Dtype, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware has it. Emulated it is slower than float32, and
    float16 overflows on some models."""
    if dtype != "auto":
        named: torch.dtype = getattr(torch, dtype)
        return named
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        # Before 2.11, PyTorch does not say what a CPU can do.
        capabilities = getattr(torch.cpu, "get_capabilities", None)
        features = capabilities() if capabilities else {}
        native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def input_device(model: torch.nn.Module) -> torch.device:
    """Offloaded weights are on `meta` between passes, and their hooks then fetch the inputs."""
    device = next(model.parameters()).device
    return torch.device("cpu") if device.type == "meta" else device


def free_bytes(device: torch.device) -> int:
    """Of a GPU, with what PyTorch holds there and does not use."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def is_out_of_memory(error: BaseException) -> bool:
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or bool(OUT_OF_MEMORY.search(str(error)))


def release_memory() -> None:
    """Of tensors that only a cycle, such as a traceback or a hook, still holds."""
    gc.collect()
    torch.cuda.empty_cache()


def _mind_unusable_gpu() -> None:
    cause = "its driver or the GPU does not answer" if torch.version.cuda else "it is a CPU build"
    if any(map(os.environ.get, SLURM_GPU_VARIABLES)):
        raise InputError(
            f"This job was given a GPU, but PyTorch cannot use CUDA: {cause}. Check `nvidia-smi` "
            "and the PyTorch build on the node, or set model.device=cpu."
        )
    if os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1", "NoDevFiles"):
        warnings.warn(
            f"CUDA_VISIBLE_DEVICES names a GPU, but PyTorch cannot use CUDA ({cause}), so the "
            "model runs on the CPU.",
            stacklevel=1,
        )
