import numpy as np
import pytest
from PIL import Image

from fastmsf.images import as_polygon
from fastmsf.images.bands import text_band

Y, X = np.mgrid[:300, :400] + 0.5


@pytest.mark.parametrize("middle", [(200, 300), (200, -40)], ids=["arch", "smile"])
def test_an_arc_of_strokes_is_found_in_its_rectangle(middle):
    angle, radius = np.arctan2(X - middle[0], np.abs(Y - middle[1])), np.hypot(X - middle[0], Y - middle[1])
    strokes = (np.abs(radius - 190) < 15) & (np.abs(angle) < 0.75) & (np.sin(70 * angle) > 0)
    rings = np.abs(np.abs(radius - 190) - 24) < 2  # as on a badge: they run along the text, so are not text
    photo = Image.fromarray(np.where(strokes | rings, 0, 255).astype(np.uint8))
    box = X[strokes].min(), Y[strokes].min() - 8, X[strokes].max(), Y[strokes].max() + 8
    sides = np.hypot(*(text_band(photo, as_polygon(box)) - middle).T).reshape(2, -1)
    inner, outer = sorted(sides, key=np.mean)
    assert inner == pytest.approx(np.full(9, 171), abs=7)
    assert outer == pytest.approx(np.full(9, 209), abs=7)


@pytest.mark.parametrize("box", [(10, 10, 85, 90), (10, 10, 90, 14), (500, 0, 900, 50), (5, 5, 5, 5)])
def test_a_square_tiny_or_empty_region_has_no_band(box):
    assert text_band(Image.new("L", (400, 300)), as_polygon(box)) is None
