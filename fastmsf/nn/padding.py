"""Batches whose narrower crops are padded on the right, as `Preprocessing.stack` pads them."""

import torch
from torch import Tensor

from ..images.preprocessing import PADDING
from ..ops.checks import accumulation_dtype

_GREY_LEVEL = 1 / 127.5


def crop_widths(images: Tensor, widths: Tensor) -> Tensor:
    """(batch,): for each crop, the narrowest of `widths` past which there is only padding."""
    column = torch.arange(1, images.shape[3] + 1, device=images.device)
    shown = (images.float() - (PADDING * _GREY_LEVEL - 1)).abs().amax((1, 2)) > _GREY_LEVEL / 8
    last = (column * shown).amax(1, keepdim=True)
    return torch.where(widths >= last, widths, images.shape[3]).amin(1).clamp(max=images.shape[3])


def standardise_within(images: Tensor, widths: Tensor, variance_floor: float) -> Tensor:
    """Each crop with zero mean and unit variance over its own width, and zero beyond it."""
    widths = widths[:, None, None, None]
    inside = torch.arange(images.shape[3], device=images.device) < widths
    wide, count = images.to(accumulation_dtype(images)), widths * (images.shape[1] * images.shape[2])
    centred = (wide - (wide * inside).sum((1, 2, 3), keepdim=True) / count) * inside
    variance = centred.square().sum((1, 2, 3), keepdim=True) / count
    return centred * (variance + variance_floor).rsqrt()


def turn_over(images: Tensor, widths: Tensor) -> Tensor:
    """Each crop turned by 180° within its own width, so that padding stays on the right."""
    column, widths = torch.arange(images.shape[3], device=images.device), widths[:, None]
    mirrored = torch.where(column < widths, widths - 1 - column, column)
    return images.flip(2).gather(3, mirrored[:, None, None].expand_as(images))
