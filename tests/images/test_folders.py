import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fastmsf.images import UnreadableImage, each_picture, open_image

from ..samples import WORDS, draw_word

GREY = np.stack([np.asarray(draw_word(word).convert("L").resize((100, 32))) for word in WORDS])


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("form", [np.asarray, lambda stack: torch.from_numpy(stack) / 127.5 - 1])
def test_a_stack_of_grey_crops_gives_each_crop(count, form):
    np.testing.assert_array_equal([*map(open_image, each_picture(form(GREY[:count])))], GREY[:count])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA"])
def test_channels_first_is_still_one_picture(mode):
    planes = np.asarray(draw_word("Hotel").convert(mode)).transpose(2, 0, 1)
    for picture in (planes, torch.rand(3, 32, 100), np.zeros((3, 32, 100), np.uint8), planes[:, :1]):
        assert [each is picture for each in each_picture(picture)] == [True]


def test_a_stack_that_could_be_a_colour_picture_is_refused():
    with pytest.raises(UnreadableImage, match=r"one colour picture or 3 grey crops; pass \[array\]"):
        list(each_picture(GREY[[0, 0, 1]]))


def test_an_open_file_is_one_picture():
    stream = io.BytesIO(b"two\nlines")
    assert list(each_picture(stream)) == [stream]


def test_a_folder_gives_pictures_whatever_their_names(tmp_path):
    formats = {"a.jpe": "JPEG", "b.pnm": "PPM"}
    formats |= {f"c_{format}": format for format in ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")}
    for name, format in formats.items():
        draw_word("Exit").save(tmp_path / name, format)
    (tmp_path / "d.heic").write_bytes(b"not decoded")
    (tmp_path / "label.txt").write_text("BMW 320 and P1 2")
    *decoded, reported = each_picture(tmp_path)
    assert [Path(path).name for path in decoded] == list(formats)
    assert {open_image(path).size for path in decoded} == {draw_word("Exit").size}
    with pytest.raises(UnreadableImage, match=r"d\.heic: not an image in a known format"):
        open_image(reported)


def test_every_page_of_a_tiff_is_given(tmp_path):
    path, (first, *rest) = tmp_path / "scan.TIF", map(Image.fromarray, GREY[:3])
    first.save(path, save_all=True, append_images=rest)
    for given in (path, tmp_path):
        pages = list(each_picture(given))
        assert pages == [f"{path}#page={number}" for number in (1, 2, 3)]
        np.testing.assert_array_equal([*map(open_image, pages)], GREY[:3])
    with pytest.warns(UserWarning, match="first of a TIFF's 3 pages"):
        np.testing.assert_array_equal(open_image(path.read_bytes()), GREY[0])
    with pytest.raises(UnreadableImage, match="last page is 3"):
        open_image(f"{path}#page=4")
    first.save(path)
    assert list(each_picture(path)) == [path]
