"""Whether Triton can run on a GPU. Imported on the first CUDA call, as it loads the compiler stack."""

import warnings
from functools import cache
from importlib import import_module

import torch


@cache
def triton_obstacle(device_index: int) -> str | None:
    """Why `auto` declines Triton on this card, or None if it does not."""
    if torch.version.hip:
        return "the kernels are checked for NVIDIA cards only"
    major, minor = torch.cuda.get_device_capability(device_index)
    if major < 8:
        return f"Triton needs sm_80 or newer, and this card is sm_{major}{minor}"
    try:
        from ..kernels.common import card_at

        # Starting the driver builds a C extension, which needs a compiler and Python.h.
        card_at(device_index)
    except Exception as error:
        return f"Triton cannot start ({type(error).__name__}: {error})"
    return None


@cache
def _import_obstacle(op: str) -> str | None:
    try:
        import_module(f"fastmsf.kernels.{op}")
    except Exception as error:
        return f"the {op} kernels cannot be loaded ({type(error).__name__}: {error})"
    return None


@cache
def _warn_once(obstacle: str) -> None:
    warnings.warn(f"fastmsf is using its slower PyTorch ops: {obstacle}", stacklevel=2)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def triton_runs(device_index: int, op: str) -> bool:
    if obstacle := triton_obstacle(device_index) or _import_obstacle(op):
        _warn_once(obstacle)
    return obstacle is None
