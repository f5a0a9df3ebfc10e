"""Sampling an image along a coarse field of offsets: the rectifier's warp."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .checks import accumulation_dtype, check_floats, check_shape, without_autocast
from .dispatch import Op

# The kernels multiply two sides in 32 bits.
MAX_KERNEL_SIDE = 32_768


def offset_sample(
    image: Tensor, offsets: Tensor, size: Sequence[int] | None = None, padding: str = "border"
) -> Tensor:
    """Resize `offsets` to `size`, add the base grid, and sample `image` there, all bilinearly.

    Corner pixel centres are at -1 and +1 (`align_corners=True`), so zero offsets return the image.

    Args:
        image: (batch, channels, height, width).
        offsets: (batch, 2, rows, columns), x in channel 0 and y in channel 1.
        size: the output's (height, width); the image's by default.
        padding: "border" or "zeros", for samples outside the image.

    Returns:
        (batch, channels, *size), in the dtype of `image`.
    """
    check_floats("offset_sample", image=image, offsets=offsets)
    check_shape("offset_sample", "image", image, "batch", "channels", "height", "width")
    check_shape("offset_sample", "offsets", offsets, image.shape[0], 2, "rows", "columns")
    if padding not in ("border", "zeros"):
        raise ValueError(f'offset_sample: padding must be "border" or "zeros", but got {padding!r}')
    if size is None:
        size = image.shape[2:]
    elif not isinstance(size, Sequence) or len(size) != 2 or not all(_is_length(side) for side in size):
        raise ValueError(f"offset_sample: size must be a positive (height, width), but got {size!r}")
    return op(image, offsets, size[0], size[1], padding == "border")


def _is_length(side: object) -> bool:
    return isinstance(side, int | torch.SymInt) and bool(side > 0)


def sampling_grid(offsets: Tensor, height: int, width: int) -> Tensor:
    """Where each output pixel is read from: (batch, height, width, 2), x then y, in [-1, 1] units."""
    if isinstance(width, torch.SymInt):  # linspace would fix the width of an exported model
        across = torch.arange(width, dtype=offsets.dtype, device=offsets.device) * 2 / (width - 1) - 1
    else:
        across = torch.linspace(-1, 1, width, dtype=offsets.dtype, device=offsets.device)
    down = torch.linspace(-1, 1, height, dtype=offsets.dtype, device=offsets.device)
    base = torch.stack([across.expand(height, width), down[:, None].expand(height, width)])
    rows = F.interpolate(offsets.contiguous(), (offsets.shape[2], width), mode="bilinear", align_corners=True)
    # Blending whole rows by a product is several times quicker on a CPU than interpolating each pixel.
    knots = torch.arange(offsets.shape[2], dtype=offsets.dtype, device=offsets.device)
    shares = (1 - ((down[:, None] + 1) * ((offsets.shape[2] - 1) / 2) - knots).abs()).clamp(min=0)
    with without_autocast(offsets):
        return (shares @ rows).add_(base).permute(0, 2, 3, 1)


def reference(image: Tensor, offsets: Tensor, height: int, width: int, border: bool) -> Tensor:
    dtype = accumulation_dtype(image, offsets)
    # With a NaN coordinate, grid_sample hides it going forward and crashes a CPU going back.
    # So it sees only finite ones, and their sample is made NaN afterwards.
    offsets = offsets.to(dtype)
    poison = (offsets - offsets).detach().sum((1, 2, 3), keepdim=True)
    grid = sampling_grid(torch.where(poison == 0, offsets, 0), height, width)
    padding = "border" if border else "zeros"
    out = F.grid_sample(image.to(dtype), grid, padding_mode=padding, align_corners=True)
    return out.add_(poison).to(image.dtype)


def _unsupported(image: Tensor, offsets: Tensor, height: int, width: int, border: bool) -> str | None:
    if max(*image.shape[2:], *offsets.shape[2:], height, width) > MAX_KERNEL_SIDE:
        return f"a side is over {MAX_KERNEL_SIDE} pixels"
    return None


op = Op("offset_sample", reference, unsupported=_unsupported)
