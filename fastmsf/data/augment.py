"""Augmentation of real crops, on whole batches on the training device."""

import numpy as np
import torch
from torch import Tensor

from .._plumbing.devices import to_device
from ..nn.padding import crop_widths
from .effects import Dice, each, photograph, pixel_centres, relight, sample

_WORD_PROPORTIONS = 4  # the most width over height that still counts as a word


def augment(images: Tensor, generator: torch.Generator) -> Tensor:
    """Randomly warp, recolour and degrade a float batch (batch, channels, height, width) in [-1, 1].

    Returns a new batch of the same shape, type and device. All randomness comes from `generator`, which
    may be on any device; one on the CPU spares a wait for the GPU. The padding that `preprocess` puts to the
    right of a narrower crop stays as it is, and the crop stays within its own width.
    """
    if not images.is_floating_point():
        raise TypeError(f"augment takes float images in [-1, 1], but got {images.dtype}")
    if images.ndim != 4:
        raise ValueError(f"augment takes (batch, channels, height, width), but got {tuple(images.shape)}")
    seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
    dice = Dice(np.random.default_rng(seed), len(images))
    with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
        result = images.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        column = torch.arange(images.shape[3], device=images.device)
        widths = crop_widths(result, column + 1).view(-1, 1, 1, 1)
        # Off the CPU, finding out would mean a wait.
        if padded := not images.is_cpu or bool((widths < images.shape[3]).any()):
            # Mirrored copies in place of the padding keep each crop's contrast, which the effects scale by.
            mirrored = torch.minimum(column % (2 * widths), (-1 - column) % (2 * widths))
            result = result.gather(3, mirrored.expand_as(result))
        for effect, probability in ((warp, 0.6), (recolour, 0.5), (relight, 0.25), (degrade, 0.35)):
            rows, chosen = dice.some(probability)
            if chosen.count:
                index = to_device(torch.from_numpy(rows), images.device)
                own = {"widths": widths[index]} if padded and effect is warp else {}
                result.index_copy_(0, index, effect(result.index_select(0, index), chosen, **own))
        result.clamp_(-1, 1)
        return torch.empty_like(images).copy_(
            torch.where(column < widths, result, images) if padded else result
        )


def warp(images: Tensor, dice: Dice, widths: Tensor | None = None) -> Tensor:
    """Slant, tilt, bend and foreshorten, then widen the view so that no symbol leaves it.

    `widths` (batch, 1, 1, 1) gives the columns that each crop fills, if not all.
    """
    device, (rows, columns) = images.device, images.shape[2:]
    x, y = pixel_centres(rows, columns, device)
    filled = x.new_ones(()) if widths is None else widths / columns
    if widths is not None:
        x = (x + 1) / filled - 1
    # Slant and margin are shares of a word's width, and must mean the same pixels on a line.
    word = (_WORD_PROPORTIONS * rows / columns / filled).clamp(max=1)
    slant, depth = dice.normal(0.03), dice.normal(0.07)
    tilt, bend = dice.chance(0.6) * dice.normal(0.2), dice.chance(0.3) * dice.normal(0.3)
    margin = abs(slant) + dice.uniform(0, 0.08)
    height = 1 + abs(depth) + 0.85 * (abs(tilt) + abs(bend) / 2) + dice.uniform(-0.05, 0.15)
    rise = each(tilt, device) * x + each(bend, device) * (x.square() - 0.5) + each(dice.normal(0.03), device)
    down = torch.addcmul(rise, each(height, device) + each(depth, device) * x, y)
    across = (1 + word * each(margin, device)) * x + word * each(slant, device) * y
    if widths is not None:  # as far as the centre of the crop's last column
        across = torch.minimum((across + 1) * filled, 2 * filled - 1 / columns) - 1
    return sample(images, across, down)


def recolour(images: Tensor, dice: Dice) -> Tensor:
    """Lower the contrast, change brightness and tint, and sometimes swap dark for light."""
    device = images.device
    gain = dice.uniform(0.45, 1) * np.where(dice.chance(0.3), -1, 1)
    # A shift no larger than the room that lower contrast leaves cannot push faint text out of range.
    room = each(1 - abs(gain), device)
    tint = np.stack([dice.uniform(-0.3, 0.3) for _ in range(images.shape[1])], 1)
    shift = each(tint + dice.uniform(-0.7, 0.7)[:, None], device).view(dice.count, -1, 1, 1)
    return torch.addcmul(shift * room, images, each(gain, device))


def degrade(images: Tensor, dice: Dice) -> Tensor:
    """A real crop is often poor already and its text's size is unknown, so assume small text."""
    height, width = images.shape[2:]
    text_height, pitch = (
        np.full(dice.count, 0.6 * height),
        np.full(dice.count, min(0.35 * height, width / 10)),
    )
    return photograph(images, dice, dice.uniform(0.1, 0.8), text_height, pitch)
