"""Reading the regions of a photo."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from ..images import EmptyRegion, Picture, Region, as_polygon, open_image, straightened_crop, upright_crop
from ..images.outlines import Points, long_sides
from .detection import Detector, default_detector
from .result import Reading

MAX_REGIONS = 100_000
_REGIONS_AT_ONCE = 256
_MARGIN = 0.05
_SURE = 0.9


def read_photo(
    read: Callable[[list[Image.Image]], list[Reading]],
    photo: Picture,
    regions: Iterable[Region] | None = None,
    detector: Detector | None = None,
) -> list[Reading]:
    """A reading for each region, in order; or, without regions, for the text that is found, in reading order.

    `read` gives one reading for each crop. A region with no pixels reads as "" with confidence 0.
    """
    if regions is not None and detector is not None:
        raise ValueError("give regions or a detector, not both")
    image = open_image(photo)
    if regions is None:
        polygons = _polygons((detector or default_detector())(image.convert("RGB")))
        polygons = [polygons[place] for place in reading_order(polygons)]
    else:
        polygons = _polygons(regions)
    readings: list[Reading] = []
    for start in range(0, len(polygons), _REGIONS_AT_ONCE):
        readings += _read_regions(read, image, polygons[start : start + _REGIONS_AT_ONCE])
    pairs = [
        pair for pair in zip(readings, polygons, strict=True) if regions is not None or pair[0].text.strip()
    ]
    path = os.fspath(photo) if isinstance(photo, str | os.PathLike) else None
    return [
        replace(reading, index=index, path=path, polygon=tuple((x, y) for x, y in polygon.round(2).tolist()))
        for index, (reading, polygon) in enumerate(pairs)
    ]


def looks_like_photo(size: tuple[int, int], reading: Reading) -> bool:
    """Whether a picture of (width, height) that was read as one crop is likelier a whole photo or page."""
    return min(size) >= 200 and max(size) < 4 * min(size) and (reading.confidence < 0.8 or not reading.text)


def reading_order(polygons: Sequence[Points]) -> list[int]:
    """The polygons' places, by rows from the top and each row from the left, once the page is level."""
    if not polygons:
        return []
    tilt = _tilt(polygons)
    level = np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])
    boxes = np.array([[*(points := polygon @ level).min(0), *points.max(0)] for polygon in polygons])
    lefts, tops, rights, bottoms = boxes.T.tolist()
    middles = ((boxes[:, 1] + boxes[:, 3]) / 2).tolist()

    def side_by_side(one: int, other: int) -> bool:
        shared = min(rights[one], rights[other]) - max(lefts[one], lefts[other])
        narrower = min(rights[one] - lefts[one], rights[other] - lefts[other])
        level = tops[one] <= middles[other] <= bottoms[one] or tops[other] <= middles[one] <= bottoms[other]
        return bool(level and shared <= narrower / 2)

    rows: list[list[int]] = []
    for place in sorted(range(len(polygons)), key=middles.__getitem__):
        if rows and all(side_by_side(place, other) for other in rows[-1][-64:]):
            rows[-1].append(place)
        else:
            rows.append([place])
    return [place for row in rows for place in sorted(row, key=lefts.__getitem__)]


def _tilt(polygons: Sequence[Points]) -> float:
    """The median slope of the text in radians, by length. Upright boxes and steep text give 0."""
    sides = [each for each in map(long_sides, polygons) if each is not None]
    runs = np.array([top[-1] + bottom[-1] - top[0] - bottom[0] for top, bottom in sides]).reshape(-1, 2)
    runs = runs[np.abs(runs[:, 1]) < runs[:, 0]]
    if not len(runs):
        return 0.0
    slopes = np.arctan2(runs[:, 1], runs[:, 0])
    order = slopes.argsort()
    lengths = np.hypot(*runs[order].T).cumsum()
    median = float(slopes[order][lengths.searchsorted(lengths[-1] / 2)])
    # The words round a badge have every slope, and no page to level.
    agreeing = np.hypot(*runs[np.abs(slopes - median) < 0.1].T).sum()
    return median if agreeing > 0.7 * lengths[-1] else 0.0


def _polygons(regions: Iterable[Region] | None) -> list[Points]:
    polygons = []
    for index, region in enumerate(() if regions is None else regions):
        if index == MAX_REGIONS:
            raise ValueError(f"a photo can have at most {MAX_REGIONS:,} regions")
        try:
            polygons.append(as_polygon(region))
        except ValueError as error:
            advice = "; put a single region in a list" if np.isscalar(region) or _is_point(region) else ""
            raise ValueError(f"region {index}: {error}{advice}") from None
    return polygons


def _is_point(region: Region) -> bool:
    return hasattr(region, "__len__") and len(region) == 2 and all(map(np.isscalar, region))


def _read_regions(
    read: Callable[[list[Image.Image]], list[Reading]], image: Image.Image, polygons: list[Points]
) -> list[Reading]:
    """Each region is read straightened; if that is unsure, from its upright box too, and the surer wins."""
    best = [Reading("", 0.0)] * len(polygons)
    cuts = (
        lambda polygon: straightened_crop(image, polygon, _MARGIN),
        lambda polygon: upright_crop(image, polygon),
    )
    unsure = list(range(len(polygons)))
    for cut in cuts:
        crops = {}
        for place in unsure:
            with suppress(EmptyRegion):
                crops[place] = cut(polygons[place])
        for place, reading in zip(crops, read(list(crops.values())) if crops else [], strict=True):
            if not best[place].text or (reading.text and reading.confidence > best[place].confidence):
                best[place] = reading
        unsure = [place for place in crops if best[place].word_confidence < _SURE]
    return best
