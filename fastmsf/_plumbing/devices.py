"""Choosing the device that a command runs on, and copying to it."""

import torch


def choose_device(name: str | None) -> torch.device:
    """The named device, checked; by default a CUDA card if there is one, else the CPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A host tensor on `device`. Only CUDA stages a copy that does not wait; MPS would read freed memory."""
    return tensor.to(device, non_blocking=device.type == "cuda")
