import io
import os
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from fastmsf.images import UnreadableImage, open_image

from ..samples import load_pixels

SIZE = (32, 100)
COLOURS = np.random.default_rng(0).integers(0, 256, (20, 50, 3), dtype=np.uint8)


def encoded(image, format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def ink_on_nothing(level):
    pixels = np.zeros((20, 50, 4), np.uint8)
    pixels[..., :3] = level
    pixels[5:15, 10:20, 3] = 255
    return Image.fromarray(pixels)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True, "subsampling": 0}),
        ("RGB", "JPEG", {"keep_rgb": True}),
        ("L", "JPEG", {"comment": "hello"}),
        *[(mode, "PNG", {}) for mode in ("RGB", "L", "RGBA", "LA", "1")],
        *[("RGB", format, {}) for format in ("BMP", "TIFF", "WEBP", "PPM")],
    ],
)
def test_every_form_of_a_picture_gives_the_same_pixels(tmp_path, mode, format, options, channels):
    data = encoded(Image.fromarray(COLOURS).convert(mode), format, **options)
    path = tmp_path / "word"
    path.write_bytes(data)
    array = np.array(Image.open(io.BytesIO(data)))
    plain = Image.open(io.BytesIO(data)).convert("L" if channels == 1 else "RGB")
    expected = np.atleast_3d(plain.resize(SIZE[::-1], Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    tensor = torch.from_numpy(np.atleast_3d(array)).permute(2, 0, 1)
    for picture in (path, str(path), data, io.BytesIO(data), Image.open(io.BytesIO(data)), array, tensor):
        np.testing.assert_array_equal(load_pixels(picture, SIZE, channels), expected)


def test_floats_in_minus_one_to_one_give_their_bytes_back():
    floats = torch.from_numpy(COLOURS).permute(2, 0, 1) / 127.5 - 1
    np.testing.assert_array_equal(open_image(floats.requires_grad_()), COLOURS)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(COLOURS), format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert expected.size == ((50, 20) if orientation < 5 else (20, 50))
    given = Image.open(io.BytesIO(data))
    for picture in (data, given, given, open_image(data)):
        np.testing.assert_array_equal(open_image(picture), expected)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_ink_on_a_transparent_ground_stays_visible(mode, ink, ground):
    pixels = load_pixels(encoded(ink_on_nothing(ink).convert(mode)), (20, 50), 1)[0]
    assert (pixels[10, 15], pixels[0, 0]) == (ink, ground)


@pytest.mark.parametrize("white", [65535, 4095, 1023])
def test_sixteen_bit_greys_are_scaled(white):
    grey = COLOURS[..., 0]
    deep = np.rint(grey * (white / 255)).astype(np.uint16)
    for picture in (deep, encoded(Image.fromarray(deep)), encoded(Image.fromarray(deep), "TIFF")):
        np.testing.assert_array_equal(open_image(picture), grey)


def test_cmyk_keeps_its_colours():
    data = encoded(Image.new("RGB", (50, 20), (200, 30, 90)).convert("CMYK"), "JPEG", quality=95)
    np.testing.assert_allclose(open_image(data).getpixel((5, 5)), (200, 30, 90), atol=2)


def test_one_pixel_high():
    pixels = load_pixels(encoded(Image.new("L", (7, 1), 90)), SIZE, 3)
    np.testing.assert_array_equal(pixels, np.full((3, *SIZE), 90))


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        (b"", "empty"),
        (b"<html>not found</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encoded(Image.fromarray(COLOURS), "JPEG")[:-200], "truncated"),
        (encoded(Image.fromarray(COLOURS))[:-200], "truncated"),
        (COLOURS.astype(np.float32), r"\[-1, 1\]"),
        (np.full((8, 8), np.nan), r"\[-1, 1\]"),
        (COLOURS.astype(np.int64), "int64"),
        (io.StringIO("text"), '"rb"'),
        (np.zeros((2, 3, 32, 100), np.uint8), "one picture"),
        (np.zeros((0, 9), np.uint8), "no pixels"),
        (Image.new("L", (0, 9)), "no pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_picture_names_its_cause(picture, cause):
    with pytest.raises(UnreadableImage, match=cause):
        open_image(picture)


def test_a_bad_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.jpg: no such file") as caught:
        open_image(tmp_path / "gone.jpg")
    assert isinstance(caught.value, UnreadableImage)
    (tmp_path / "text.jpg").write_text("hello")
    with pytest.raises(UnreadableImage, match=r"text\.jpg: not an image"):
        open_image(tmp_path / "text.jpg")
    with pytest.raises(TypeError, match="NoneType"):
        open_image(None)


def test_a_huge_picture_is_refused_from_its_header():
    png = bytearray(encoded(Image.new("L", (8, 8))))
    png[16:24] = struct.pack(">II", 40_000, 40_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(encoded(Image.new("L", (8, 8)), "JPEG"))
    frame = jpeg.index(b"\xff\xc0")
    jpeg[frame + 5 : frame + 9] = struct.pack(">HH", 40_000, 40_000)
    for data in (png, jpeg):
        with pytest.raises(UnreadableImage, match="40000×40000; the limit is 300,000,000"):
            open_image(data)


def test_odd_files_from_other_tools_keep_their_contrast(real_data):
    paths = [path for path in (real_data / "formats/images").iterdir() if "LICENSE" not in path.name]
    assert len(paths) > 20
    for path in paths:
        pixels = load_pixels(path, SIZE, 1)
        assert np.ptp(pixels) > 20, path.name
        with Image.open(path) as image:
            np.testing.assert_array_equal(load_pixels(image, SIZE, 1), pixels)


def test_damaged_exif_does_not_cost_the_picture():
    stored = io.BytesIO()
    Image.new("RGB", (100, 32)).save(stored, "JPEG", dpi=(72, 72), exif=b"Exif\0\0" + bytes(20))
    assert open_image(stored.getvalue()).size == (100, 32)


def test_a_thin_slice_follows_the_custom_of_its_library():
    np.testing.assert_array_equal(open_image(COLOURS[:4, :45]), COLOURS[:4, :45])
    np.testing.assert_array_equal(
        open_image(torch.from_numpy(COLOURS[:, :4]).permute(2, 0, 1)), COLOURS[:, :4]
    )


def test_an_open_file_is_read_from_its_start_and_a_pipe_as_it_comes():
    written = io.BytesIO()
    Image.fromarray(COLOURS).save(written, "PNG")
    np.testing.assert_array_equal(open_image(written), COLOURS)
    assert not written.closed
    outlet, inlet = os.pipe()
    os.write(inlet, written.getvalue())
    os.close(inlet)
    with os.fdopen(outlet, "rb") as pipe:
        np.testing.assert_array_equal(open_image(pipe), COLOURS)
