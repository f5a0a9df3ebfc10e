"""Where a word lies in its crop: slant, curve, tilt, perspective and margins.

A word's own plane has u along the text and v down it, in units of the ink's height, with the origin at the
word's centre. The crop is the upright box round the warped word, as a detector or a labeller would draw it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..effects import Dice, Values, each, pixel_centres

CURVED_SHARE, WAVY_SHARE, TILTED_SHARE = 0.23, 0.04, 0.35
OUTLINE_POINTS = 9  # along each long edge


@dataclass
class Layout:
    u: Tensor  # (batch, 1, height, width): where each pixel falls on the word's plane
    v: Tensor
    length: Values  # of the word, on its plane
    pixels_long: Values  # of the word, in the crop
    pixels_high: Values
    curved: Values
    roomy: Values  # has blank ground beside it


def lay_out(
    dice: Dice,
    aspect: Values,
    symbols: Values,
    image_size: tuple[int, int],
    rise: Values,
    framed: Values,
    filled: Values,
) -> Layout:
    """Random poses for words whose flat ink is `aspect` times as wide as it is high.

    Args:
        rise: how many times its own height a tilt or a curve may add to a word's box. Under 1, it lies flat.
        framed: the lettering has its own margins, as a plate does.
        filled: the share of the crop's width that the word and its usual margins take.
    """
    flat = rise < 1
    length = aspect * dice.log_uniform(0.75, 1.2)
    pose = dice.uniform(0, 1)
    curved = (pose < CURVED_SHARE) & (symbols > 2) & ~flat
    wavy = (pose > 1 - WAVY_SHARE) & (symbols > 3)
    tilted = ~curved & (pose < np.where(flat, 0.15, CURVED_SHARE + TILTED_SHARE))

    arc = np.minimum(0.3 + 2.6 * dice.uniform(0, 1) ** 1.7, np.minimum(length / 1.5, 7 * rise / length))
    curvature = np.where(curved, arc / length * np.where(dice.chance(0.65), 1, -1), 0)
    steepest = np.arcsin(np.minimum(rise / length, 0.75))
    tilt = np.where(dice.chance(0.25) & ~flat, 0.45, 0.16)
    turn = dice.normal(np.select([curved, tilted], [0.4 * dice.chance(0.75) + 0.03, tilt], 0.013))
    turn = steepest * np.tanh(turn / steepest)
    # A sign seen from the side climbs while its uprights stay upright.
    upright = tilted & dice.chance(0.5)
    slant = dice.normal(np.select([tilted, dice.chance(0.1)], [0.14, 0.2], 0.02)) + upright * np.tan(turn)
    depth = dice.normal(np.where(tilted, 0.11, np.where(curved, 0.06, 0.02))) * np.minimum(length / 3, 1)
    wave = (
        wavy * dice.uniform(0.1, 0.35) * np.minimum(rise, 1),
        dice.uniform(2.5, 7) / length,
        dice.uniform(0, 2 * np.pi),
    )

    cos, sin = np.cos(turn), np.sin(turn)
    rows = [cos, cos * slant - sin, 0 * cos, sin, sin * slant + cos, 0 * cos]
    rows += [2 * depth / length, dice.normal(0.04 * tilted), np.ones(dice.count)]
    projection = np.stack(rows, 1).reshape(-1, 3, 3)

    x, y = trace_outline(length, wave, curvature, projection)
    margins = draw_margins(dice, length, curved | tilted, flat)
    left, right, top, bottom = (np.where(framed, 0.25 * margin - 0.02, margin) for margin in margins)
    blank, before = length * (1 / filled - 1), dice.uniform(-0.6, 1.3).clip(0, 1)
    left, right = left + blank * before, right + blank * (1 - before)
    left, right, top, bottom = (
        x.min((1, 2)) - left,
        x.max((1, 2)) + right,
        y.min((1, 2)) - top,
        y.max((1, 2)) + bottom,
    )
    crop = np.zeros_like(projection)
    crop[:, 0, 0], crop[:, 0, 2] = (right - left) / 2, (right + left) / 2
    crop[:, 1, 1], crop[:, 1, 2], crop[:, 2, 2] = (bottom - top) / 2, (bottom + top) / 2, 1
    u, v = plane_positions(np.linalg.inv(projection) @ crop, curvature, wave, image_size)

    x, y = (
        x * (image_size[1] / (right - left))[:, None, None],
        y * (image_size[0] / (bottom - top))[:, None, None],
    )
    pixels_long = np.hypot(np.diff(x), np.diff(y)).sum(2).mean(1)
    area = abs(
        np.diff(x).mean(1) * (y[:, 1] - y[:, 0])[:, 1:] - np.diff(y).mean(1) * (x[:, 1] - x[:, 0])[:, 1:]
    )
    return Layout(u, v, length, pixels_long, area.sum(1) / pixels_long, curved, filled < 1)


def trace_outline(
    length: Values, wave: tuple[Values, ...], curvature: Values, projection: Values
) -> tuple[Values, Values]:
    """The x and y (batch, 2, points) of the word's top and bottom edges after the warp."""
    height, frequency, phase, bend = (values[:, None, None] for values in (*wave, curvature))
    u = length[:, None, None] * np.linspace(-0.5, 0.5, OUTLINE_POINTS)
    v = np.array([[-0.5], [0.5]]) + height * np.sin(frequency * u + phase)
    radius = 1 / np.where(bend == 0, 1e-7, bend)
    x, y = (radius - v) * np.sin(u / radius), radius - (radius - v) * np.cos(u / radius)
    x, y, scale = np.einsum("bij,jbep->ibep", projection, np.stack([x, y, np.ones_like(x)]))
    return x / scale, y / scale


def draw_margins(dice: Dice, length: Values, askew: Values, flat: Values) -> list[Values]:
    """Left, right, top and bottom: most crops are tight, some cut the ink a little and some are generous."""
    kind = dice.uniform(0, 1)
    tight, loose = kind < np.where(askew, 0.6, 0.4), kind > np.where(askew, 0.9, 0.74)
    least = np.select([tight, loose], [-0.035, 0.1], 0.04) - 0.05 * askew * (length > 2)
    sideways = np.minimum(np.select([tight, loose], [0.2, 0.9], 0.42), 0.1 + 0.25 * length + 0.4 * flat)
    upwards = np.select([tight, loose], [0.14, 0.6 - 0.15 * flat], 0.3)
    # Boxes on photos often clip the first or last letter, which must still be read.
    clipped = least - 0.07 * (tight & ~flat & (length > 2))
    ranges = (clipped, sideways), (clipped, sideways), (least, upwards), (least, upwards)
    return [dice.uniform(*bounds) for bounds in ranges]


def plane_positions(
    unproject: Values, curvature: Values, wave: tuple[Values, ...], image_size: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """The inverse of `trace_outline`'s warp, for every pixel."""
    x, y = pixel_centres(*image_size)
    matrix = torch.from_numpy(unproject.astype(np.float32))[:, :, :, None, None]
    across, down, scale = (matrix[:, :, 0] * x + (matrix[:, :, 1] * y + matrix[:, :, 2])).split(1, 1)
    scale = scale.clamp(min=0.1)
    u, v = across / scale, down / scale
    if len(rows := np.flatnonzero(curvature)):
        bend = each(curvature[rows])
        along, inward = u[rows] * bend, 1 - v[rows] * bend
        u[rows] = torch.atan2(along, inward) / bend
        v[rows] = (1 - (along.square() + inward.square()).sqrt()) / bend
    if len(rows := np.flatnonzero(wave[0])):
        height, frequency, phase = (each(values[rows]) for values in wave)
        v[rows] -= height * torch.sin(frequency * u[rows] + phase)
    return u, v
