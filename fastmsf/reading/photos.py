"""Reading the regions of a photo."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from ..images import EmptyRegion, Picture, Region, as_polygon, open_image, straightened_crop, upright_crop
from ..images.bands import text_band
from ..images.outlines import Points
from .detection import Detector, RapidDetector, default_detector
from .order import reading_order
from .result import Reading

MAX_REGIONS = 100_000
_REGIONS_AT_ONCE = 256
_SMALLEST_PHOTO = 200
# A region is cut in the next way only while its `word_confidence` is below this.
_SURE = 0.8

_Read = Callable[[list[Image.Image]], list[Reading]]
_Cut = Callable[[Image.Image, Points], tuple[Image.Image, Points] | None]
"""Gives a crop and the outline that it shows, or None where it has nothing to add."""


def read_photo(
    read: _Read,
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
        detector = detector or default_detector()
        polygons = _polygons(detector(image.convert("RGB")))
        polygons = [polygons[place] for place in reading_order(polygons)]
    else:
        polygons = _polygons(regions)
    cuts = _LOOSE_CUTS if isinstance(detector, RapidDetector) else _CLOSE_CUTS
    results = []
    for start in range(0, len(polygons), _REGIONS_AT_ONCE):
        results += _surest(read, image, polygons[start : start + _REGIONS_AT_ONCE], cuts)
    if regions is None:
        results = [(reading, outline) for reading, outline in results if reading.text.strip()]
    else:
        results = [(reading, given) for (reading, _), given in zip(results, polygons, strict=True)]
    path = os.fspath(photo) if isinstance(photo, str | os.PathLike) else None
    return [
        replace(reading, index=index, path=path, polygon=tuple((x, y) for x, y in outline.round(2).tolist()))
        for index, (reading, outline) in enumerate(results)
    ]


def looks_like_photo(size: tuple[int, int], reading: Reading) -> bool:
    """Whether a picture of (width, height) that was read as one crop is likelier a whole photo or page."""
    return min(size) >= _SMALLEST_PHOTO and size[0] < 4 * size[1] and _worth(reading) < 0.5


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


def _surest(
    read: _Read, image: Image.Image, polygons: list[Points], cuts: Sequence[_Cut]
) -> list[tuple[Reading, Points]]:
    best = [(Reading("", 0.0), polygon) for polygon in polygons]
    for cut in cuts:
        views = {}
        for place, (reading, _) in enumerate(best):
            with suppress(EmptyRegion):
                if _worth(reading) < _SURE and (view := cut(image, polygons[place])):
                    views[place] = view
        readings = read([crop for crop, _ in views.values()]) if views else []
        for (place, (_, outline)), reading in zip(views.items(), readings, strict=True):
            if _worth(reading) > _worth(best[place][0]):
                best[place] = reading, outline
    return best


def _worth(reading: Reading) -> float:
    """A cut that misses the text is sure that it is blank, which must not beat any text."""
    return reading.word_confidence - (not reading.text)


def _straightened(image: Image.Image, polygon: Points) -> tuple[Image.Image, Points]:
    return straightened_crop(image, polygon, 0.05), polygon


def _widened(image: Image.Image, polygon: Points) -> tuple[Image.Image, Points]:
    return straightened_crop(image, polygon, 0.2), polygon


def _band(image: Image.Image, polygon: Points) -> tuple[Image.Image, Points] | None:
    band = text_band(image, polygon)
    return None if band is None else (straightened_crop(image, band), band)


def _band_or_box(image: Image.Image, polygon: Points) -> tuple[Image.Image, Points] | None:
    """Four corners may stand round curved text. A curved outline may have been straightened wrongly."""
    return _band(image, polygon) if len(polygon) <= 4 else (upright_crop(image, polygon), polygon)


_CLOSE_CUTS = (_straightened, _widened, _band_or_box)
# The default detector's outlines leave much room above and below the letters.
_LOOSE_CUTS = (_band, _straightened)
