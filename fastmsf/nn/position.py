"""Sinusoidal position codes."""

import torch
from torch import Tensor


def position_code(
    length: int, width: int, slowest: float = 200.0, device: torch.device | None = None
) -> Tensor:
    """(length, width): sines then cosines, with periods from 2π to 2π × `slowest` positions."""
    rates = slowest ** -torch.linspace(0, 1, width // 2, device=device)
    angles = torch.arange(length, device=device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)
