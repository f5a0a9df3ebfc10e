import numpy as np
import pytest
from PIL import Image

import fastmsf
from fastmsf.images import as_polygon
from fastmsf.pictures import draw_photo
from fastmsf.reading import Reading, detection
from fastmsf.reading.order import reading_order
from fastmsf.reading.photos import looks_like_photo, read_photo

from ..samples import draw_photo_of, draw_word

PLACES = {"HOTEL": (30, 34), "Market": (240, 28), "STREET": (120, 150)}
PHOTO = draw_photo_of(PLACES)
BOXES = {
    word: (x, y, x + draw_word(word).width, y + draw_word(word).height) for word, (x, y) in PLACES.items()
}


@pytest.fixture(scope="module")
def reader():
    return fastmsf.Reader()


def texts(readings):
    return [reading.text for reading in readings]


def test_each_region_gets_a_reading_in_its_own_place(reader, tmp_path):
    PHOTO.save(path := tmp_path / "photo.png")
    regions = [BOXES["STREET"], (500, 0, 600, 40), as_polygon(BOXES["HOTEL"])[[2, 0, 3, 1]], (9, 9, 9, 9)]
    readings = reader.read_photo(path, regions)
    assert texts(readings) == ["STREET", "", "HOTEL", ""]
    assert [(each.index, each.path, each.confidence > 0) for each in readings] == [
        (index, str(path), index % 2 == 0) for index in range(4)
    ]
    np.testing.assert_array_equal(readings[2].polygon, regions[2])
    assert reader.read_photo(path, []) == []


def test_a_tilted_region_is_read(reader):
    corners = (as_polygon(BOXES["STREET"]) @ [1, 1j] - (200 + 120j)) * np.exp(-0.7j) + (200 + 120j)
    tilted = PHOTO.rotate(np.degrees(0.7), Image.Resampling.BICUBIC, fillcolor="ivory")
    assert texts(reader.read_photo(tilted, [np.stack([corners.real, corners.imag], 1)])) == ["STREET"]


def test_any_function_is_a_detector(reader):
    found = reader.read_photo(PHOTO, detector=lambda photo: [*reversed(BOXES.values()), (0, 0, 0, 0)])
    assert [(each.index, each.text) for each in found] == list(enumerate(PLACES))
    assert reader.read_photo(PHOTO, detector=lambda photo: None) == []
    with pytest.raises(ValueError, match="not both"):
        reader.read_photo(PHOTO, [], detector=lambda photo: [])


@pytest.mark.parametrize(
    ("answers", "text", "cuts"),
    [
        ([("sure", 0.99), ("other", 1.0)], "sure", 1),
        ([("first", 0.3), ("second", 0.5), ("third", 0.4)], "second", 3),
        ([("faint", 0.1), ("", 1.0), ("", 1.0)], "faint", 3),
    ],
)
def test_an_unsure_region_is_cut_again_and_the_surest_wins(answers, text, cuts):
    waiting = iter(answers)
    (reading,) = read_photo(lambda crops: [Reading(*next(waiting))], PHOTO, [BOXES["HOTEL"]])
    assert (reading.text, len(list(waiting))) == (text, len(answers) - cuts)


@pytest.mark.parametrize("regions", [BOXES["HOTEL"], as_polygon(BOXES["HOTEL"])])
def test_a_region_outside_a_list_is_explained(reader, regions):
    with pytest.raises(ValueError, match=r"region 0: .*put a single region in a list"):
        reader.read_photo(PHOTO, regions)


@pytest.mark.parametrize("degrees", [0, 6, -20])
def test_a_receipt_is_ordered_by_rows_however_it_is_tilted(degrees):
    boxes = [(x, 30 * row + x / 200, x + 150, 30 * row + 32) for row in range(8) for x in (0, 200, 700)]
    turned = [as_polygon(box) @ [1, 1j] * np.exp(1j * np.radians(degrees)) for box in boxes]
    shuffled = np.random.default_rng(0).permutation(len(boxes))
    order = reading_order([np.stack([turned[at].real, turned[at].imag], 1) for at in shuffled])
    assert shuffled[order].tolist() == list(range(len(boxes)))


def test_outlines_follow_a_curved_core_and_skip_specks():
    pytest.importorskip("cv2")
    y, x = np.mgrid[:300, :300] + 0.5
    cores = ((np.abs(np.hypot(x - 150, y - 150) - 100) < 5) & (y < 150)).astype(np.float32)
    cores[200:210, 100:200] = cores[250:252, 20:22] = 1
    cores[270:280, 100:200] = 0.35
    curved, straight = detection.outlines(cores)
    assert sorted(np.hypot(*(curved - 150).T).reshape(2, -1).mean(1)) == pytest.approx([87, 113], abs=2)
    assert curved[:, 1].max() > 150
    np.testing.assert_allclose([straight.min(0), straight.max(0)], [[92.7, 192.7], [207.3, 217.3]], atol=0.1)


def test_the_default_detector_finds_the_words(reader):
    pytest.importorskip("rapidocr")
    found = reader.read_photo(PHOTO)
    assert texts(found) == list(PLACES)
    for reading, box in zip(found, BOXES.values(), strict=True):
        assert np.mean(reading.polygon, 0) == pytest.approx(as_polygon(box).mean(0), abs=6)
    assert reader.read_photo(Image.new("L", (3, 500), 200)) == []


def test_a_missing_detector_names_the_extra(monkeypatch):
    monkeypatch.setattr(detection, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r'pip install "fastmsf\[detect\]"'):
        detection.RapidDetector()


def test_only_a_large_picture_that_reads_badly_looks_like_a_photo():
    junk, word = Reading("www.com", 0.006), Reading("HOTEL", 0.98)
    assert looks_like_photo((800, 600), junk) and looks_like_photo((400, 3000), Reading("", 0.99))
    assert not any(
        looks_like_photo(*case) for case in [((800, 600), word), ((90, 40), junk), ((3000, 300), junk)]
    )


def test_a_photo_is_drawn_with_its_outlines_and_its_text():
    corners = ((20, 20), (180, 20), (180, 60), (20, 60))
    readings = [Reading("Café\n", 0.9, polygon=corners), Reading("", 0.0, polygon=((5, 5),) * 4)]
    drawn = np.asarray(draw_photo(Image.new("L", (800, 800), 255), readings))
    assert drawn[20, 100].tolist() == [0, 150, 60]
    assert drawn[25:55, 25:175].min() == 255 and drawn[25:55, 835:985].min() == 0
    with pytest.raises(ValueError, match="no polygon"):
        draw_photo(PHOTO, [Reading("crop", 1.0)])
