"""Cutting a region of text out of a photo."""

import math

import numpy as np
from PIL import Image

from .decoding import UnreadableImage
from .outlines import Points, Region, as_polygon, distances_along, long_sides, points_along, smoothed

# Larger crops are shrunk as they are cut, since no model sees that much detail.
_THICKEST, _LONGEST = 128, 16_384
_PIECES = 32
# A strip that is steeper than this is left standing, since it may run up, down, or be a column of letters.
_STEEPEST_DEGREES = 60
# Below this ratio of length to thickness, the longer side does not show which way the text runs.
_CLEARLY_LONG = 1.5


class EmptyRegion(UnreadableImage):
    """A region that has no area, or lies outside the photo."""


def upright_crop(photo: Image.Image, region: Region) -> Image.Image:
    """The part of the region's bounding box that is inside `photo`, an image from `open_image`."""
    return photo.crop(_bounds(photo, as_polygon(region)))


def straightened_crop(photo: Image.Image, region: Region, margin: float = 0.0) -> Image.Image:
    """The region of `photo`, an image from `open_image`, unbent along its two long sides.

    The points may come in any order, so the crop is turned as little as possible: text that stands on end
    in the photo gives a tall crop, and text that is upside down stays so.

    Args:
        margin: what to add on every side, as a fraction of the region's thickness.
    """
    polygon = as_polygon(region)
    bounds = _bounds(photo, polygon)
    if not margin and is_box(polygon):
        return photo.crop(bounds)
    if (sides := long_sides(polygon)) is None:
        raise EmptyRegion("the region has no area")
    top, bottom = _rungs(*sides, margin, photo.size)
    length = (distances_along(top)[-1] + distances_along(bottom)[-1]) / 2
    thickness = float(np.hypot(*(bottom - top).T).mean())
    ground = photo.resize((1, 1), Image.Resampling.BOX, bounds).getpixel((0, 0))
    crop = _unbent(photo, top, bottom, length, thickness, ground)
    across, down = top[-1] + bottom[-1] - top[0] - bottom[0]
    steepest = _STEEPEST_DEGREES if length > _CLEARLY_LONG * thickness else 45
    if math.degrees(math.atan2(abs(down), across)) > steepest:
        return crop.transpose(Image.Transpose.ROTATE_270 if down > 0 else Image.Transpose.ROTATE_90)
    return crop


def is_box(polygon: Points) -> bool:
    """Whether the points are the four corners of their own bounding box."""
    at_an_edge = (polygon == polygon.min(0)) | (polygon == polygon.max(0))
    return bool(at_an_edge.all()) and len(set(map(tuple, polygon.tolist()))) == 4


def _bounds(photo: Image.Image, polygon: Points) -> tuple[int, int, int, int]:
    low, high = polygon.min(0), polygon.max(0)
    if (low == high).any():
        raise EmptyRegion("the region has no area")
    left, top = np.maximum(np.floor(low), 0).astype(int).tolist()
    right, bottom = np.minimum(np.ceil(high), photo.size).astype(int).tolist()
    if left >= right or top >= bottom:
        raise EmptyRegion(f"the region lies outside the photo, which is {photo.width}×{photo.height}")
    return left, top, right, bottom


def _rungs(top: Points, bottom: Points, margin: float, size: tuple[int, int]) -> tuple[Points, Points]:
    """Evenly spaced pairs of points that face each other, over the stretch that is inside the photo."""
    fractions = np.linspace(0, 1, 8 * _PIECES + 1)
    top, bottom = points_along(smoothed(top), fractions), points_along(smoothed(bottom), fractions)
    touches = ((np.maximum(top, bottom) >= 0) & (np.minimum(top, bottom) <= size)).all(1)
    if touches.sum() < 2:
        raise EmptyRegion(f"the region lies outside the photo, which is {size[0]}×{size[1]}")
    first, last = np.flatnonzero(touches)[[0, -1]]
    top, bottom = top[first : last + 1], bottom[first : last + 1]
    down = margin * (bottom - top)
    top, bottom = top - down, bottom + down
    before, after = down[:1, ::-1] * [-1, 1], down[-1:, ::-1] * [1, -1]
    top, bottom = (
        points_along(np.concatenate([side[:1] + before, side, side[-1:] + after]), fractions[::8])
        for side in (top, bottom)
    )
    return top, bottom


def _unbent(
    photo: Image.Image,
    top: Points,
    bottom: Points,
    length: float,
    thickness: float,
    ground: float | tuple[int, ...] | None,
) -> Image.Image:
    shrink = math.ceil(max(thickness / _THICKEST, length / _LONGEST, 1))
    if shrink > 1:  # sampling alone would alias
        box = _bounds(photo, np.concatenate([top, bottom]))
        photo, top, bottom = photo.reduce(shrink, box), (top - box[:2]) / shrink, (bottom - box[:2]) / shrink
    width, height = max(round(length / shrink), 1), max(round(thickness / shrink), 1)
    columns = np.linspace(0, width, min(_PIECES, width) + 1).round()
    top, bottom = points_along(top, columns / width), points_along(bottom, columns / width)
    quadrilaterals = np.concatenate([top[:-1], bottom[:-1], bottom[1:], top[1:]], 1).tolist()
    mesh = [
        ((int(left), 0, int(right), height), corners)
        for left, right, corners in zip(columns, columns[1:], quadrilaterals, strict=False)
    ]
    return photo.transform(
        (width, height), Image.Transform.MESH, mesh, Image.Resampling.BICUBIC, fillcolor=ground
    )
