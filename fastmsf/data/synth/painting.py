"""Painting a batch of signs, layer by layer: ground, borders, other text, shadow, outline and ink.

A layer's brightness is a level: 0 is the ground's and 1 is the ink's. So every layer keeps its proportion to
the text's contrast, in either polarity.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..effects import Dice, Values, each
from .geometry import Layout
from .stencils import Stencils
from .textures import random_textures

LUMA = np.array([0.299, 0.587, 0.114])


class Canvas:
    def __init__(self, dice: Dice, channels: int, image_size: tuple[int, int], ornate: Values) -> None:
        contrast = 0.22 + 1.7 * dice.uniform(0, 1) ** 1.2
        polarity = np.where(dice.chance(0.15 + 0.35 * ornate), 1, -1)
        self.ground = dice.uniform(-1, 1) * (0.98 - contrast / 2) - polarity * contrast / 2
        self.contrast = polarity * contrast
        self.channels, self.image_size = channels, image_size
        # Tints have their own stream, so that the grey and the colour version of a batch show the same scene.
        self.tints = np.random.default_rng(dice.random.integers(2**63))
        self.pixels = self.colour(np.arange(dice.count), np.zeros(dice.count)).repeat(1, 1, *image_size)

    def colour(self, rows: Values, level: Values) -> Tensor:
        """A random colour (rows, channels, 1, 1) whose grey is at `level`."""
        grey = np.clip(self.ground[rows] + level * self.contrast[rows], -1, 1)[:, None]
        if self.channels == 3:
            tint = self.tints.standard_normal((len(rows), 3))
            tint -= tint @ LUMA[:, None]
            room = ((1 - np.sign(tint) * grey) / abs(tint)).min(1, keepdims=True)
            grey = grey + tint * room * self.tints.random((len(rows), 1)) ** 2
        return each(grey).view(len(rows), self.channels, 1, 1)

    def paint(self, rows: Values, cover: Tensor, level: Values) -> None:
        self.pixels[rows] = self.pixels[rows].lerp_(self.colour(rows, level), cover)

    def roughen(self, rows: Values, dice: Dice, depth: Values) -> None:
        self.pixels[rows] += random_textures(dice, self.image_size).mul_(each(depth * self.contrast[rows]))


def paint_signs(dice: Dice, stencils: Stencils, layout: Layout, channels: int, ornate: Values) -> Tensor:
    """Sharp, evenly lit signs in [-1, 1]. `ornate` runs from 0 for ink on paper to 1 for a shop's sign."""
    canvas = Canvas(dice, channels, (layout.u.shape[2], layout.u.shape[3]), ornate)
    # Thin strokes drown in a ground that bold ones stand out from.
    boldness = np.clip(stencils.stroke / 0.15, 0.4, 1) * (0.6 + 0.4 * ornate)
    rows, chosen = dice.some(0.3 + 0.15 * ornate + 0.4 * ~stencils.inked)
    if chosen.count:
        canvas.roughen(rows, chosen, chosen.log_uniform(0.025, 0.32) * boldness[rows])
    crowded = 0.22 + 0.1 * ornate
    for side in (-1, 1):
        paint_scene(canvas, *dice.some(np.where(layout.curved, 0.25, 0.06 * ornate)), side * layout.v)
        paint_border(
            canvas,
            *dice.some(np.where(layout.curved, 0.55, 0.1 + 0.12 * ornate)),
            side * layout.v,
            0.5,
            layout,
        )
        paint_border(canvas, *dice.some(0.06), side * layout.u, layout.length / 2 + 0.08, layout)
        paint_other_line(canvas, *dice.some(crowded * stencils.inked * ~layout.roomy), stencils, layout, side)
    paint_text(canvas, dice, stencils, layout, ornate)
    rows, chosen = dice.some(0.15)
    if chosen.count:
        canvas.roughen(rows, chosen, chosen.log_uniform(0.03, 0.22) * boldness[rows])
    paint_wire(canvas, *dice.some(0.025), layout)
    return canvas.pixels.clamp_(-1, 1)


def band(distance: Tensor, start: Values, width: Values, sharpness: Values) -> Tensor:
    """1 where `distance` is from `start` to `start + width`, with edges `1 / sharpness` wide."""
    inside = (distance - each(start + width / 2)).abs_()
    return torch.addcmul(each(sharpness * width / 2 + 0.5), inside, each(-sharpness)).clamp_(0, 1)


def paint_border(
    canvas: Canvas, rows: Values, dice: Dice, outwards: Tensor, text_edge: float | Values, layout: Layout
) -> None:
    """A rule or the sign's edge, parallel to the text, and often the scene beyond it."""
    if not dice.count:
        return
    start = np.broadcast_to(text_edge, len(outwards))[rows] + 0.05 + 0.5 * dice.uniform(0, 1) ** 1.5
    width = np.where(dice.chance(0.5), dice.log_uniform(0.04, 0.4), 20)
    distance, sharpness = outwards[rows], 0.8 * layout.pixels_high[rows]
    level = np.where(dice.chance(0.5), dice.uniform(0.7, 1.2), dice.uniform(-0.8, 1))
    canvas.paint(rows, band(distance, start, width, sharpness), level)
    beyond = band(distance, start + dice.uniform(0.1, 0.6), np.full(dice.count, 20), sharpness)
    scene = random_textures(dice, canvas.image_size).mul_(0.3).add_(0.5).clamp_(0, 1)
    canvas.paint(rows, beyond.mul_(scene), dice.uniform(-1, 1.5))


def paint_scene(canvas: Canvas, rows: Values, dice: Dice, outwards: Tensor) -> None:
    """Shapes as strong as the ink that come close to the text, like an emblem's picture."""
    if not dice.count:
        return
    shapes = random_textures(dice, canvas.image_size).mul_(each(dice.uniform(0.5, 2))).clamp_(0, 1)
    clear = band(outwards[rows], dice.uniform(0.5, 0.9), np.full(dice.count, 20), dice.uniform(3, 15))
    canvas.paint(rows, shapes.mul_(clear), dice.uniform(0.5, 1.2))


def paint_other_line(
    canvas: Canvas, rows: Values, dice: Dice, stencils: Stencils, layout: Layout, side: int
) -> None:
    """Another word of the batch, repeated along a line above or below."""
    if not dice.count:
        return
    others = dice.random.integers(len(stencils.length), size=dice.count)
    size = np.where(dice.chance(0.5), 1, dice.log_uniform(0.35, 1.3))
    period = stencils.length[others] + 0.4
    u = wrap(layout.u[rows] / each(size) + each(period * dice.uniform(0, 1)), each(period))
    v = (layout.v[rows] - each(side * (0.5 + dice.uniform(0.08, 0.5) + size / 2))) / each(size)
    canvas.paint(rows, stencils.read(others, u, v), np.where(dice.chance(0.7), 1, dice.uniform(0.3, 1.2)))


def wrap(u: Tensor, period: Tensor) -> Tensor:
    return u - (u / period).round_().mul_(period)


def paint_text(canvas: Canvas, dice: Dice, stencils: Stencils, layout: Layout, ornate: Values) -> None:
    everything, u, v = np.arange(dice.count), layout.u.clone(), layout.v.clone()
    rows, chosen = dice.some(0.08 + 0.12 * ornate)
    if chosen.count:  # hand lettering and creased cloth; it also makes each font stand for several
        for plane in (u, v):
            knots = chosen.random.standard_normal(
                (chosen.count, 1, 4, 1 + round(3.5 * u.shape[3] / u.shape[2]))
            ).astype(np.float32)
            shifts = torch.from_numpy(knots) * each(chosen.uniform(0.01, 0.055))
            plane[rows] += functional.interpolate(shifts, canvas.image_size, mode="bilinear")
    # The word's own far ends stand in for its neighbours, so that they match it in font and size.
    rows, chosen = dice.some(0.25 * (stencils.symbols > 1) * ~layout.roomy * (0.4 + 0.6 * ornate))
    if chosen.count:
        length, gap = layout.length[rows], chosen.uniform(0.35, 0.7)
        limits = (each(side * (length / 2 + np.where(chosen.chance(0.7), 3, gap / 2))) for side in (-1, 1))
        u[rows] = wrap(u[rows].clamp_(*limits), each(length + gap))
    ink, level = stencils.read(everything, u, v), np.ones(dice.count)

    stroke = stencils.stroke
    rows, chosen = dice.some(
        np.select([stroke < 0.07, stroke < 0.16], [0.4, 0.14], 0.03) * (0.3 + 0.7 * ornate)
    )
    if chosen.count:
        bolder = stencils.thicken(rows, u[rows], v[rows], chosen.uniform(0.012, 0.04))
        ink[rows] = torch.maximum(ink[rows], bolder)

    rows, chosen = dice.some(0.15 * ornate)
    if chosen.count:  # a shadow, or the sides of raised letters
        angle, reach = chosen.uniform(0, 2 * np.pi), chosen.uniform(0.035, 0.13)
        nearest = np.where(chosen.chance(0.5), 1, 0.3)
        steps = np.linspace(nearest, 1, 3, axis=1) * np.minimum(reach, 0.02 + stroke[rows])[:, None]
        shadow = stencils.smear(
            rows, u[rows], v[rows], steps * np.cos(angle)[:, None], steps * np.sin(angle)[:, None]
        )
        darker_ground = canvas.contrast[rows] > 0
        opposite = chosen.chance(np.where(darker_ground, 0.7, 0.3))
        canvas.paint(rows, shadow, np.where(opposite, chosen.uniform(-0.9, -0.25), chosen.uniform(0.25, 0.6)))

    rows, chosen = dice.some(np.where(stroke > 0.11, 0.13, 0.04) * ornate**2)
    if chosen.count:
        hollow = chosen.chance(0.35) & (stroke[rows] > 0.13) & (layout.pixels_high[rows] > 0.45 * u.shape[2])
        outline = stencils.thicken(rows, u[rows], v[rows], chosen.uniform(0.03, np.where(hollow, 0.06, 0.09)))
        glow = np.where(chosen.chance(0.25), chosen.uniform(0.25, 0.55), chosen.uniform(-1, -0.3))
        canvas.paint(rows, outline, np.where(hollow, 1, glow))
        level[rows] = np.where(hollow, chosen.uniform(-0.5, 0.5), 1)

    rows, chosen = dice.some(0.14)
    if chosen.count:  # worn, shiny or graded paint
        fading = random_textures(chosen, canvas.image_size).mul_(each(chosen.uniform(0, 0.2)))
        fading += v[rows] * each(chosen.normal(0.3))
        ink[rows] *= fading.add_(0.85).clamp_(0.4, 1)
    rows, chosen = dice.some(0.45 * (ornate == 0))
    if chosen.count:
        ink[rows] = wear(ink[rows], chosen)
    canvas.paint(everything, ink, level)


def wear(ink: Tensor, dice: Dice) -> Tensor:
    """Ink that has bled into the paper or broken up, specks, and the pale streaks of a worn print head."""
    count, _, height, width = ink.shape
    soft = ink.lerp(functional.avg_pool2d(ink, 3, 1, 1), each(dice.uniform(0.2, 1)))
    # A carbon copy's ink spreads until it fills the eye of an e.
    soft = soft.lerp(functional.avg_pool2d(soft, 3, 1, 1), each(dice.chance(0.3) * dice.uniform(0.3, 1)))
    soft /= soft.amax((2, 3), keepdim=True).clamp_(min=0.1)
    grain = torch.from_numpy(dice.random.standard_normal((count, 1, height // 2, width // 2), np.float32))
    soft *= (
        functional.interpolate(grain, (height, width), mode="bilinear")
        .mul_(each(dice.uniform(0.05, 0.4)))
        .add_(1)
    )
    worn = soft.sub_(each(dice.uniform(0, 0.28))).mul_(each(dice.log_uniform(1.3, 4))).clamp_(0, 1)
    # Specks are paler than the ink, or they would be points and accents.
    specks = torch.from_numpy(dice.random.random(ink.shape)) < each(dice.chance(0.3) * dice.uniform(0, 0.006))
    worn += functional.avg_pool2d(specks.float(), 3, 1, 1).mul_(each(dice.uniform(1, 3.5)))
    streaks = dice.random.random((count, width)) < (dice.chance(0.3) * dice.uniform(0, 0.1))[:, None]
    return worn.clamp_(max=1).mul_(torch.from_numpy(1 - 0.8 * streaks.astype(np.float32))[:, None, None])


def paint_wire(canvas: Canvas, rows: Values, dice: Dice, layout: Layout) -> None:
    """A cable, twig or crack across the text."""
    if not dice.count:
        return
    angle = dice.uniform(-1.2, 1.2)
    along = layout.u[rows] - each(dice.uniform(-0.5, 0.5) * layout.length[rows])
    distance = along * each(np.sin(angle)) + layout.v[rows] * each(np.cos(angle))
    cover = band(distance, np.zeros(dice.count), dice.uniform(0.02, 0.08), 0.6 * layout.pixels_high[rows])
    canvas.paint(rows, cover, dice.uniform(-0.4, 0.8))
