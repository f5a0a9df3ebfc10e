"""Labels that come with a box or a polygon in a photo, and cutting those out."""

import math
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from PIL import Image

from ...images import UnreadableImage, open_image, straightened_crop
from .columns import is_label_name, label_column
from .layout import Row
from .tables import split_loosely

ILLEGIBLE = "###"
"""ICDAR's label for text that nobody could read."""

_OUTLINE_KEYS = ("polygon", "points", "poly", "quad", "vertices", "box", "bbox")
_REGIONS_START = re.compile(r'\[\s*\{\s*"')
_CORNERS = re.compile(r"((?:\s*-?[0-9]+(?:\.[0-9]+)?\s*,){8})(.*)")


def holds_regions(cell: str) -> bool:
    """Whether a label is in truth a JSON list of regions, as in PaddleOCR's detection lists."""
    return _REGIONS_START.match(cell) is not None


def regions_key(record: dict[str, Any]) -> str | None:
    """The key of a record's list of regions, unless the record has one label for the whole picture."""
    if any(isinstance(value, str) and is_label_name(key) for key, value in record.items()):
        return None
    lists = ((key, value[0]) for key, value in record.items() if isinstance(value, list) and value)
    return next((key for key, item in lists if isinstance(item, dict) and item.keys() & _OUTLINE_KEYS), None)


def region_rows(photo: str, regions: Any, label_key: str | None) -> Iterator[Row]:
    """A row for each of the JSON objects that hold an outline and its text."""
    if not isinstance(regions, list) or not all(isinstance(region, dict) for region in regions):
        raise ValueError("expected a list of regions, each with an outline and its text")
    for number, region in enumerate(regions, start=1):
        outline = next((region[key] for key in _OUTLINE_KEYS if region.get(key)), None)
        if region.get("ignore") is True or region.get("illegibility") is True:
            yield photo, ILLEGIBLE, ""
            continue
        keys = [key for key, value in region.items() if value is None or isinstance(value, str)]
        if not label_key and not any(map(is_label_name, keys)):
            raise ValueError(f"region {number} has no text, but only the keys {list(region)[:8]}")
        label = region[keys[label_column(keys, [], label_key)]]
        yield photo, ILLEGIBLE if label is None else label, _outline(number, outline)


def has_corners(line: str) -> bool:
    return _CORNERS.fullmatch(line) is not None


def corner_row(photo: str, number: int, line: str) -> Row:
    """The row for ICDAR 2015's `x1,y1,x2,y2,x3,y3,x4,y4,text`."""
    if not (found := _CORNERS.fullmatch(line)):
        raise ValueError(f"expected four corners and their text, but found {line!r:.80}")
    text = found[2].strip()
    if len(cells := split_loosely(text, ",")) == 1 and ("," in text or '""' in text):  # quoted as in CSV
        text = cells[0]
    return photo, text, _outline(number, found[1].split(",")[:-1])


def _outline(number: int, points: Any) -> str:
    """The region's number in its photo and its coordinates, as one text that packs with the rows."""
    try:
        pairs = ([each["x"], each["y"]] if isinstance(each, dict) else each for each in points)
        values = [float(value) for each in pairs for value in (each if isinstance(each, list) else [each])]
    except (TypeError, ValueError, KeyError):
        values = []
    if (
        not isinstance(points, list)
        or len(values) < 4
        or len(values) % 2
        or not all(map(math.isfinite, values))
    ):
        raise ValueError(f"region {number} needs a box or a polygon, but has {points!r:.80}")
    if len(points) == len(values) == 4 and (values[2] < values[0] or values[3] < values[1]):
        raise ValueError(
            f"the box of region {number} is not left, top, right, bottom; it may hold a width and a height"
        )
    if len(values) == 4:
        values = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    return " ".join([str(number), *(f"{value:.8g}" for value in values)])


def region_name(photo: str, outline: str) -> str:
    return f"{photo}#{outline.partition(' ')[0]}"


def cut(photo: str, outline: str) -> Image.Image:
    try:
        status = os.stat(photo)  # noqa: PTH116
        image = _decoded(photo, status.st_mtime_ns, status.st_size)
    except OSError:
        image = open_image(photo)  # which says what is wrong
    try:
        return straightened_crop(image, [float(value) for value in outline.split()[1:]])
    except ValueError as error:
        raise UnreadableImage(str(error)) from None


@lru_cache(maxsize=1)
def _decoded(photo: str, *version: int) -> Image.Image:
    """A photo's regions come one after another."""
    return open_image(photo)
