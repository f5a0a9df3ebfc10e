"""Procedural grounds: stains, grain, stripes, brickwork and clutter. No photograph is used."""

from functools import lru_cache

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from ..effects import Dice, Values

SHEET_SIZE = 256
SHEETS_OF_A_KIND = 12
NATIVE_HEIGHT = 32  # the crop height that the sheets' detail suits


def random_textures(dice: Dice, image_size: tuple[int, int]) -> Tensor:
    """A (batch, 1, height, width) patch for each image, with a deviation of about 1."""
    height, width = NATIVE_HEIGHT, max(1, round(NATIVE_HEIGHT * image_size[1] / image_size[0]))
    windows = sliding_window_view(sheets(), (height, min(width, SHEET_SIZE)), axis=(1, 2))
    sheet, top, left = (dice.random.integers(choices, size=dice.count) for choices in windows.shape[:3])
    patches = torch.from_numpy(windows[sheet, top, left])[:, None]
    if patches.shape[2:] != image_size:
        patches = torch.nn.functional.interpolate(patches, image_size, mode="bilinear")
    return patches


@lru_cache(1)
def sheets() -> Values:
    random = np.random.default_rng(0)
    kinds = (stains, stains, stripes, bricks, clutter, clutter)
    drawn = np.stack([kind(random) for kind in kinds for _ in range(SHEETS_OF_A_KIND)]).astype(np.float32)
    drawn -= drawn.mean((1, 2), keepdims=True)
    return np.asarray(drawn / drawn.std((1, 2), keepdims=True)).clip(-2.5, 2.5)


def stains(random: np.random.Generator) -> Values:
    """Noise with the falling spectrum of natural surfaces, from stone to cloud, often with a grain."""
    across, down = np.fft.rfftfreq(SHEET_SIZE), np.fft.fftfreq(SHEET_SIZE)[:, None]
    frequency = np.hypot(across * np.exp(random.normal(0.3, 0.8)), down) + 0.015
    spectrum = np.fft.rfft2(random.standard_normal((SHEET_SIZE, SHEET_SIZE)))
    return np.fft.irfft2(spectrum / frequency ** random.uniform(0.6, 2.6))


def stripes(random: np.random.Generator) -> Values:
    """Planks, shutters and fences."""
    y, x = np.mgrid[:SHEET_SIZE, :SHEET_SIZE]
    angle = random.choice([0, np.pi / 2, random.uniform(0, np.pi)]) + random.normal(0, 0.06)
    wave = np.sin((x * np.sin(angle) + y * np.cos(angle)) * 2 * np.pi / random.uniform(4, 22))
    return with_stains(np.tanh(3 * (wave + random.uniform(-0.9, 0.9))), random)


def bricks(random: np.random.Generator) -> Values:
    y, x = np.mgrid[:SHEET_SIZE, :SHEET_SIZE]
    course, up = np.divmod(y + x * random.normal(0, 0.06), random.uniform(6, 18))
    brick, along = np.divmod(x + course * random.choice([0, 17]), random.uniform(10, 45))
    shades = random.normal(0, 0.3, (64, 64))[course.astype(int) % 64, brick.astype(int) % 64]
    mortar = np.clip(1.5 - np.minimum(abs(up - 1.5), abs(along - 1.5)), 0, 1)
    return with_stains(shades + mortar * random.choice([-1, 1]), random)


def clutter(random: np.random.Generator) -> Values:
    """Overlapping shapes of all sizes, which have the edges of a photograph."""
    picture = Image.new("L", (SHEET_SIZE, SHEET_SIZE), 128)
    pen = ImageDraw.Draw(picture)
    for size in np.geomspace(90, random.uniform(4, 25), 250):
        corners: Values = random.uniform(0, SHEET_SIZE, 2) + random.normal(0, size / 2, (3, 2))
        box, shade = [*corners.min(0), *corners.max(0)], int(random.integers(256))
        if (kind := random.random()) < 0.6:
            (pen.ellipse if kind < 0.4 else pen.rectangle)(box, shade)
        else:
            pen.polygon(corners.ravel().tolist(), shade)
    return with_stains(np.asarray(picture.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 2.5)))), random)


def with_stains(pattern: Values, random: np.random.Generator) -> Values:
    dirt = stains(random)
    return np.asarray(pattern / pattern.std() + 0.4 * dirt / dirt.std())
