"""Finding the band of letters inside a loose region. It may be an arc.

Detectors often give curved text a rectangle that is several letters high. Along a line of text the picture
changes at every stroke; just above and below it, along the same curve, it hardly changes. So arcs of several
bends and tilts are tried, and the band with the sharpest such contrast is kept.

Points are complex numbers here, so that turning them is a product.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .outlines import Points, long_sides

_Complex = NDArray[np.complexfloating[Any, Any]]

# A bend is half of the angle that an arc turns through, in radians. A tilt is how far one end rises.
_BENDS = np.append(1e-3, np.outer([0.12, 0.24, 0.38, 0.54, 0.72, 0.92, 1.15], [1, -1]))
_TILTS = np.array([0, 0.15, -0.15, 0.32, -0.32])
# These, and the tilts, are in heights of the region.
_REACH, _THINNEST, _THICKEST, _OFF_CENTRE = 0.7, 0.2, 0.85, 0.3
# These are in thicknesses of the band.
_FLANK, _MARGIN = 0.3, 0.14
_ROWS, _COLUMNS, _NODES = 36, 72, 9
_PIXELS_HIGH, _PIXELS_LONG = 64, 2048


def text_band(photo: Image.Image, polygon: Points) -> Points | None:
    """The outline of the likeliest line of text in the polygon's tilted rectangle, if that is long."""
    if (sides := long_sides(polygon)) is None:
        return None
    top, bottom = sides
    along = np.exp(1j * np.angle(complex(*(top[-1] + bottom[-1] - top[0] - bottom[0]))))
    level = polygon @ [1, 1j] / along
    length, height = float(np.ptp(level.real)), float(np.ptp(level.imag))
    if length < 1.2 * height or height < 8:
        return None
    centre = complex(level.real.min() + length / 2, level.imag.min() + height / 2) * along
    bends, tilts = (each.ravel() for each in np.meshgrid(_BENDS, _TILTS))
    fits = length / height * np.tan(np.abs(bends) / 2) + np.abs(tilts) < 2 * _THICKEST
    bends, tilts = bends[fits, None], tilts[fits, None]
    turns = along * np.exp(1j * tilts * height / length)

    def arcs(count: int) -> tuple[_Complex, _Complex]:
        """(arcs, count) points, and the downward normals at them."""
        normals = 1j * np.exp(1j * bends * np.linspace(-1, 1, count))
        points = length / 2 / np.sin(bends) * (0.5j * (1 + np.cos(bends)) - normals)
        return centre + turns * points, turns * normals

    edges = np.linspace(-_REACH, _REACH, _ROWS + 1) * height
    rows = ((edges[:-1] + edges[1:]) / 2).astype(np.float32)[:, None]
    points, normals = (each.astype(np.complex64)[:, None] for each in arcs(_COLUMNS))
    if (greys := _sampled(photo, points + rows * normals, _PIXELS_HIGH / height)) is None:
        return None
    arc, first, last = _sharpest(np.abs(np.diff(greys)).mean(2) * (1 - np.abs(tilts) / 2))
    points, normals = (each[arc] for each in arcs(_NODES))
    margin = _MARGIN * (edges[last] - edges[first])
    outline = np.append(
        points + (edges[first] - margin) * normals, (points + (edges[last] + margin) * normals)[::-1]
    )
    return np.stack([outline.real, outline.imag], 1)


def _sampled(photo: Image.Image, places: _Complex, scale: float) -> NDArray[np.float32] | None:
    """The grey at each place, or at the photo's nearest edge; None if all are outside it."""
    x, y = places.real, places.imag
    left, right = max(int(x.min()), 0), min(int(x.max()) + 1, photo.width)
    top, bottom = max(int(y.min()), 0), min(int(y.max()) + 1, photo.height)
    if left >= right or top >= bottom:
        return None
    scale = min(scale, _PIXELS_LONG / max(right - left, bottom - top))
    width, height = int((right - left) * scale) + 1, int((bottom - top) * scale) + 1
    grey = (
        photo.crop((left, top, right, bottom)).convert("L").resize((width, height), Image.Resampling.BILINEAR)
    )
    columns = ((x - left) * (width / (right - left))).clip(0, width - 1).astype(np.int32)
    rows = ((y - top) * (height / (bottom - top))).clip(0, height - 1).astype(np.int32)
    return np.asarray(grey, np.float32).take(rows * width + columns)


def _sharpest(changes: NDArray[np.floating[Any]]) -> tuple[int, int, int]:
    """In (arcs, rows), the arc and the range of its rows that stand out most from the rows on either side."""
    sums, row_height = np.pad(changes.cumsum(1), ((0, 0), (1, 0))), 2 * _REACH / _ROWS
    spans = np.array(np.triu_indices(_ROWS - 1, round(_THINNEST / row_height))) + 1
    first, last = spans[:, (spans[1] - spans[0]) * row_height <= _THICKEST]
    flank = np.ceil(_FLANK * (last - first)).astype(np.intp)
    above, below = np.maximum(first - flank, 0), np.minimum(last + flank, _ROWS)
    before, inside, after = (
        (sums[:, stop] - sums[:, start]) / (stop - start)
        for start, stop in ((above, first), (first, last), (last, below))
    )
    # A band far from the middle is likelier a neighbouring line.
    off_centre = (first + last - _ROWS) / 2 * row_height
    scores = (inside - (before + after) / 2) * np.exp(-((off_centre / _OFF_CENTRE) ** 2) / 2)
    arc, span = np.unravel_index(scores.argmax(), scores.shape)
    return int(arc), int(first[span]), int(last[span])
