import numpy as np
import pytest
from PIL import Image

from fastmsf.images import EmptyRegion, as_polygon, straightened_crop, upright_crop

CENTRE, INNER, OUTER = 150, 80, 120
Y, X = np.mgrid[:300, :300] + 0.5
# Red rises along an arch from left to right, and green from its top to its bottom.
ANGLE, RADIUS = np.arctan2(X - CENTRE, CENTRE - Y), np.hypot(X - CENTRE, Y - CENTRE)
ARCH = np.stack([ANGLE / 4 + 0.5, (OUTER - RADIUS) / (OUTER - INNER), 0 * X], 2).clip(0, 1)
ARCH = Image.fromarray((255 * ARCH).astype(np.uint8))
RAMPS = Image.fromarray((0.8 * np.stack([X, Y, 0 * X], 2)).astype(np.uint8))


def arc(radius, count):
    angles = np.linspace(-2, 2, count)
    return CENTRE + radius * np.stack([np.sin(angles), -np.cos(angles)], 1)


def arch(top, bottom):
    return np.concatenate([arc(OUTER, top), arc(INNER, bottom)[::-1]])


@pytest.mark.parametrize(
    "polygon", [arch(9, 9), arch(12, 9), arch(300, 200)], ids=["even", "uneven", "traced"]
)
def test_an_arch_comes_out_straight(polygon):
    crop = np.asarray(straightened_crop(ARCH, polygon)) / 255
    assert crop.shape[:2] == pytest.approx((40, 400), rel=0.05)
    down, along = np.meshgrid(*(np.linspace(0, 1, side) for side in crop.shape[:2]), indexing="ij")
    assert np.abs(crop[..., 0] - along).max() < 0.03
    assert np.abs(crop[..., 1] - down).mean() < 0.02


@pytest.mark.parametrize("polygon", [arch(5, 5), np.array([[20, 60], [200, 20], [210, 60], [30, 100]])])
def test_the_order_of_points_does_not_matter(polygon):
    expected, half = straightened_crop(ARCH, polygon), len(polygon) // 2
    forms = [np.roll(ring, shift, 0) for ring in (polygon, polygon[::-1]) for shift in range(len(polygon))]
    forms += [
        np.concatenate([polygon[:half], polygon[half:][::-1]]),  # both sides from left to right
        np.concatenate([polygon, polygon[:1]]),
        polygon.ravel().tolist(),
        polygon[:, None],  # as OpenCV gives it
    ]
    for form in forms:
        np.testing.assert_array_equal(straightened_crop(ARCH, form), expected)


def test_round_ends_are_kept():
    angles = np.linspace(-np.pi / 2, np.pi / 2, 40)
    cap = 20 * np.stack([np.cos(angles), np.sin(angles)], 1)
    crop = (
        np.asarray(straightened_crop(RAMPS, np.concatenate([np.add([220, 100], cap), [80, 100] - cap]))) / 0.8
    )
    np.testing.assert_allclose([crop[20, 0, :2], crop[20, -1, :2]], [[60, 100], [240, 100]], atol=5)


def test_a_box_is_cut_exactly_and_clipped():
    for cut in (straightened_crop, upright_crop):
        np.testing.assert_array_equal(cut(ARCH, (10, 20, 110, 50)), np.asarray(ARCH)[20:50, 10:110])
        np.testing.assert_array_equal(cut(ARCH, [[400, 50], [250, -9]]), np.asarray(ARCH)[:50, 250:])


def test_a_margin_is_added_on_every_side():
    crop = straightened_crop(RAMPS, (100, 100, 200, 140), margin=0.25)
    np.testing.assert_allclose(crop, np.asarray(RAMPS)[90:150, 90:210], atol=2)


def test_a_steep_region_stays_standing():
    for lean in (-20, 20):
        crop = np.asarray(
            straightened_crop(RAMPS, [[100, 20], [130, 20], [130 + lean, 200], [100 + lean, 200]])
        )
        assert crop.shape[0] > 5 * crop.shape[1]
        assert crop[0, 0, 1] < crop[-1, 0, 1] and crop[0, 0, 0] < crop[0, -1, 0]


def test_only_the_stretch_inside_the_photo_is_kept():
    crop = straightened_crop(RAMPS, [[200, 100], [600, 140], [597, 170], [197, 130]])
    assert crop.size == pytest.approx((102, 30), abs=3)


def test_a_large_region_gives_a_small_crop():
    photo = RAMPS.resize((3000, 3000))
    crop = np.asarray(straightened_crop(photo, [[500, 1000], [2500, 1100], [2500, 1700], [500, 1600]])) / 0.08
    assert crop.shape[0] <= 128
    np.testing.assert_allclose([crop[1, 1, :2], crop[-2, -2, :2]], [[500, 1000], [2500, 1700]], atol=30)


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        ((5, 5, 5, 40), "no area"),
        ([[7, 7]], "no area"),
        ([[0, 0], [10, 10], [20, 20], [30, 30]], "no area"),
        ((300, 0, 400, 50), "outside the photo, which is 300×300"),
        ([[-90, 20], [20, -90], [10, -100], [-100, 10]], "outside"),
    ],
)
def test_an_empty_region_says_why(region, cause):
    with pytest.raises(EmptyRegion, match=cause):
        straightened_crop(ARCH, region)


def test_any_scribble_gives_a_small_crop_or_is_empty():
    random, crops = np.random.default_rng(0), 0
    for count in [*range(3, 12), 70] * 12:
        polygon = random.integers(-1, 3, (count, 2)) * random.choice([2, 100, 4_000_000])
        try:
            crop = straightened_crop(ARCH, polygon, margin=0.1)
        except EmptyRegion:
            continue
        crops += 1
        assert 0 < crop.width * crop.height <= 128 * 16_384
    assert crops > 60


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        ((1, 2, 3), "a region is"),
        ((10, 10, 90, 40, 0.9, 1), "a region is"),
        ([[1, 2], [3]], "a region is"),
        ([], "a region is"),
        ("text", "a region is"),
        ((0, 0, float("nan"), 9), "must be numbers"),
        ((0.1, 0.2, 0.8, 0.4), "fractions"),
        ((200, 100, 80, 30), "a width and a height"),
    ],
)
def test_a_malformed_region_names_its_fault(region, cause):
    with pytest.raises(ValueError, match=cause):
        as_polygon(region)
