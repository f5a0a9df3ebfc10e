"""The order in which a person would read the regions of a photo."""

from collections.abc import Sequence

import numpy as np

from ..images.outlines import Points, long_sides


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
