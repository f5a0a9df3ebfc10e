"""The geometry of a region of text: its outline, and the two long sides of that outline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Points = NDArray[np.float64]
"""(points, 2): x to the right and y downwards, in pixels from the photo's top left corner."""
type Region = Sequence[float] | Sequence[Sequence[float]] | NDArray[Any]
"""A box `(left, top, right, bottom)`, or a polygon `[[x, y], ...]` or `[x, y, x, y, ...]`."""

MAX_POINTS = 100_000
MAX_COORDINATE = 10_000_000
# An outline with more points than this was traced from a mask, so it has no crossings and no exact corners.
_DRAWN_POINTS = 64
_TRACED_POINTS = 1024
_STEPS_A_THICKNESS = 6
_EDGES_AN_END = 16
_ENDS_TRIED = 96


def as_polygon(region: Region) -> Points:
    """The region's points in the order given. A box, or two opposite corners, gives its four corners."""
    try:
        given = np.array(region, np.float64)
    except (TypeError, ValueError):
        given = np.empty(0)
    is_flat = given.ndim == 1 and given.size % 2 == 0 and (given.size == 4 or given.size >= 8)
    is_pairs = given.ndim in (2, 3) and given.shape[-1] == 2 and given.size == 2 * len(given) > 0
    if not is_flat and not is_pairs:
        raise ValueError(
            f"a region is (left, top, right, bottom) or [[x, y], ...], but got {repr(region)[:80]}"
        )
    points = given.reshape(-1, 2)
    if len(points) > MAX_POINTS:
        raise ValueError(f"the polygon has {len(points):,} points; the limit is {MAX_POINTS:,}")
    if not np.abs(points).max() <= MAX_COORDINATE:
        raise ValueError(
            f"coordinates must be numbers within ±{MAX_COORDINATE:,}, but got {repr(region)[:80]}"
        )
    if points.min() >= 0 and points.max() <= 1 and (points % 1).any():
        raise ValueError("coordinates are in pixels, but these look like fractions of the photo's size")
    if len(points) != 2:
        return points
    if is_flat and (points[1] < points[0]).any():
        raise ValueError(
            f"a box is (left, top, right, bottom), but {tuple(given.tolist())} ends before it starts; "
            "if it holds a width and a height, add left and top to them"
        )
    (left, top), (right, bottom) = points.min(0), points.max(0)
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def area(polygon: Points) -> float:
    """Positive if the points run clockwise on the screen."""
    return float(_cross(polygon - polygon[0], np.roll(polygon, -1, 0) - polygon[0]).sum() / 2)


def distances_along(line: Points) -> NDArray[np.float64]:
    return np.concatenate([[0], np.hypot(*np.diff(line, axis=0).T).cumsum()])


def points_along(line: Points, fractions: NDArray[np.float64]) -> Points:
    """The points at these fractions of the line's length."""
    along = distances_along(line)
    return np.stack([np.interp(fractions * along[-1], along, values) for values in line.T], -1)


def smoothed(line: Points) -> Points:
    """A cubic spline through a few points, since they stand for a curve and the text has no kinks."""
    apart = np.append(True, np.diff(distances_along(line)) > 0.5)
    if not 2 < apart.sum() <= _DRAWN_POINTS // 2:
        return line
    line = line[apart]
    along = distances_along(line) + 1e-6 * np.arange(len(line))  # no two points may share a place
    tangents, lengths = _unit(np.gradient(line, along, axis=0, edge_order=2)), np.diff(along)[:, None]
    t = np.linspace(0, 1, 8, endpoint=False)[:, None, None]
    curve = line[:-1] + t * t * (3 - 2 * t) * np.diff(line, axis=0)
    curve += lengths * t * (1 - t) * ((1 - t) * tangents[:-1] - t * tangents[1:])
    return np.concatenate([curve.swapaxes(0, 1).reshape(-1, 2), line[-1:]])


def long_sides(polygon: Points) -> tuple[Points, Points] | None:
    """The top and the bottom of a strip of text, both from left to right, or None if it has no area.

    The result does not depend on the first point or on the direction.
    """
    ring = _clockwise(polygon)
    if ring is None:
        return None
    if len(ring) == 3:
        ring = as_polygon(np.stack([ring.min(0), ring.max(0)]))
    perimeter = distances_along(np.concatenate([ring, ring[:1]]))[-1]
    # That of the rectangle with this area and perimeter.
    thickness = perimeter / 4 - np.sqrt(max(perimeter**2 / 16 - area(ring), 0))
    if len(ring) > _DRAWN_POINTS:
        count = int(min(_STEPS_A_THICKNESS * perimeter / thickness, _TRACED_POINTS))
        ring = points_along(np.concatenate([ring, ring[:1]]), np.arange(count) / count)
    first, second, third, fourth = _corners(ring, thickness)

    def part(start: int, stop: int) -> Points:
        return ring[np.arange(start, start + (stop - start) % len(ring) + 1) % len(ring)]

    top, bottom = part(second, third), part(fourth, first)[::-1]
    # A round or pointed end bulges past its corners, so both sides go on for that far.
    before, after = _bulge(part(first, second)), _bulge(part(third, fourth))
    top, bottom = (np.concatenate([side[:1] + before, side, side[-1:] + after]) for side in (top, bottom))
    if top[0, 0] + bottom[0, 0] > top[-1, 0] + bottom[-1, 0]:
        return bottom[::-1], top[::-1]
    return top, bottom


def _cross(first: Points, second: Points) -> NDArray[np.float64]:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _unit(vectors: Points) -> Points:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9))


def _clockwise(polygon: Points) -> Points | None:
    """The outline without repeated points or crossings, from its leftmost point."""
    ring = polygon[(polygon != np.roll(polygon, 1, 0)).any(1)]
    if 3 < len(ring) <= _DRAWN_POINTS:
        ring = _uncrossed(ring)
    if len(ring) < 3 or abs(signed := area(ring)) < 1:
        return None
    ring = ring if signed > 0 else ring[::-1]
    return np.asarray(np.roll(ring, -np.lexsort(ring.T[::-1])[0], 0))


def _uncrossed(ring: Points) -> Points:
    """Mends an order such as both sides from left to right. Each step shortens the outline (2-opt)."""
    for _ in range(len(ring) ** 2):
        edges, between = np.roll(ring, -1, 0) - ring, ring[None] - ring[:, None]
        straddles = _cross(edges[:, None], between) * _cross(edges[:, None], between + edges[None]) < -1e-9
        crossings = np.argwhere(straddles & straddles.T)
        if not len(crossings):
            break
        start, stop = crossings[0] + 1
        ring = np.concatenate([ring[:start], ring[start:stop][::-1], ring[stop:]])
    return ring


def _corners(ring: Points, thickness: float) -> tuple[int, int, int, int]:
    """Where one end starts and stops, and then the other.

    An end is a short, straight run of edges at which the outline turns back on itself.
    """
    count, closed = len(ring), np.concatenate([ring, ring[:1]])
    along = distances_along(closed)
    along, perimeter = along[:-1], along[-1]
    arriving = _unit(ring - points_along(closed, (along - thickness / 2) / perimeter % 1))
    leaving = _unit(points_along(closed, (along + thickness / 2) / perimeter % 1) - ring)
    starts, spans = np.indices((count, min(count - 3, _EDGES_AN_END))).reshape(2, -1)
    spans = spans + 1
    stops = (starts + spans) % count
    chords, lengths = ring[stops] - ring[starts], (along[stops] - along[starts]) % perimeter
    across = _unit(chords)
    costs = (
        (arriving[starts] * leaving[stops]).sum(1)
        - _cross(arriving[starts], across)
        - _cross(across, leaving[stops])
        + (1.5 * lengths - np.hypot(*chords.T)) / thickness
    )
    # Single edges always stay, so that two ends which do not touch are among those tried.
    tried = np.union1d(costs.argsort(kind="stable")[:_ENDS_TRIED], np.flatnonzero(spans == 1)[:_DRAWN_POINTS])
    starts, spans, stops, costs = starts[tried], spans[tried], stops[tried], costs[tried]
    ahead = (starts[None] - starts[:, None]) % count > spans[:, None]
    sides = (along[starts][None] - along[stops][:, None]) % perimeter
    imbalance = np.abs(sides - sides.T) / np.maximum(sides + sides.T, 1e-9)
    totals = np.where(ahead & ahead.T, costs[:, None] + costs[None] + 3 * imbalance, np.inf)
    one, other = np.unravel_index(totals.argmin(), totals.shape)
    return int(starts[one]), int(stops[one]), int(starts[other]), int(stops[other])


def _bulge(end: Points) -> Points:
    across = _unit(end[-1] - end[0])
    outwards = np.array([across[1], -across[0]])
    return np.asarray(outwards * ((end - end[0]) @ outwards).max())
