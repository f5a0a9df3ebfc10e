"""Argument checks, and the precision rule, that all ops share."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def check_floats(op: str, **tensors: Tensor) -> None:
    """All are floating-point tensors on one device."""
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{op}: {name} must be a tensor, but got {type(tensor).__name__}")
        if tensor.dtype not in FLOATS:
            raise TypeError(f"{op}: {name} must be floating point, but has dtype {tensor.dtype}")
    check_device(op, **tensors)


def check_ids(op: str, beside: Tensor, **tensors: Tensor) -> None:
    """All are tensors of integers on the device of `beside`."""
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or tensor.dtype not in (torch.int64, torch.int32):
            found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise TypeError(f"{op}: {name} must be a tensor of integers, but got {found}")
    check_device(op, **{"the input": beside}, **tensors)


def check_device(op: str, **tensors: Tensor) -> None:
    (first, tensor), *others = tensors.items()
    device = tensor.device
    for name, tensor in others:
        if tensor.device != device:
            raise ValueError(f"{op}: {name} is on device {tensor.device}, but {first} is on {device}")


def check_shape(op: str, name: str, tensor: Tensor, *shape: int | str) -> None:
    """A number in `shape` must match. A name stands for any size from 1, and "batch" from 0."""
    fits = tensor.dim() == len(shape)
    for actual, wanted in zip(tensor.shape, shape, strict=False):
        fits = fits and ((wanted == "batch" or actual > 0) if isinstance(wanted, str) else actual == wanted)
    if not fits:
        expected = ", ".join(map(str, shape))
        raise ValueError(f"{op}: {name} must have shape ({expected}), but has {tuple(tensor.shape)}")


def accumulation_dtype(*tensors: Tensor) -> torch.dtype:
    """What a reference computes in, as the kernels do: float64 if any tensor is, else float32."""
    return torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Keeps autocast from narrowing a reference's arithmetic."""
    kind = tensor.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return nullcontext()
