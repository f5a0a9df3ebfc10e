"""Choosing the device that a command runs on."""

import torch


def choose_device(name: str | None) -> torch.device:
    """The named device, checked; by default a CUDA card if there is one, else the CPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None
