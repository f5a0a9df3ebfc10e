"""Opening a file, an array or a tensor as a viewer would show it."""

import io
import os
import re
import struct
import sys
import warnings
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageStat, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

if TYPE_CHECKING:
    from torch import Tensor

type Picture = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | NDArray[Any] | Tensor
"""A path, a file's bytes, an open file, a PIL image, or an array or tensor shaped HW, HWC or CHW."""

MAX_PIXELS = 300_000_000
MAX_SIDE = 100_000
MAX_PAGES = 10_000

_JPEG = b"\xff\xd8\xff"
_PNG = b"\x89PNG"
# Named one by one, since some of Pillow's other readers start outside programs.
_OTHER_FORMATS = ("BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_ORIENTATION_TAG, _SUBFILE_TAG = 0x0112, 0x00FE
_THUMBNAIL_OR_MASK = 0b101
_PAGE_NAME = re.compile(r"(.+)#page=([1-9][0-9]{0,8})", re.DOTALL)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(ValueError):
    """A picture that cannot be turned into pixels. The message names it and the cause."""

    index: int | None = None
    """Which of a `Reader`'s inputs it was."""


class MissingImage(UnreadableImage, FileNotFoundError):
    """A picture that is not there."""


def open_image(picture: Picture) -> Image.Image:
    """The picture as a viewer shows it: decoded, upright, opaque, and in mode L or RGB.

    Integer arrays are uint8 (or uint16, or bool) in grey, RGB or RGBA order; float arrays are in [-1, 1].
    A PIL image that needs no change is returned as it is. The argument is never altered.
    """
    in_memory = isinstance(picture, (bytes, bytearray, memoryview))
    if not (in_memory or isinstance(picture, (str, Image.Image, os.PathLike)) or hasattr(picture, "read")):
        picture = _from_array(picture)
    try:
        if isinstance(picture, (bytes, bytearray, memoryview)):
            return _decode(io.BytesIO(picture))
        if isinstance(picture, Image.Image):
            return _as_shown(picture)
        if isinstance(picture, (str, os.PathLike)):
            return _decode_path(os.fspath(picture))
        if isinstance(picture, io.TextIOBase):
            raise ValueError('the file is open as text; open it with "rb"')
        return _decode(picture)  # type: ignore[arg-type]
    except MemoryError:
        raise
    except FileNotFoundError:
        raise MissingImage(f"{picture!s}: no such file") from None
    except Exception as error:  # Pillow's readers raise almost any type on a damaged file
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        is_path = isinstance(picture, (str, os.PathLike))
        raise UnreadableImage(f"{picture!s}: {cause}" if is_path else cause) from error


def page_names(path: str) -> list[str]:
    """`scan.tif#page=1` and so on for a TIFF file of several pages, which `open_image` opens; else none."""
    if not os.path.isfile(path):  # noqa: PTH113 (a pipe can be read only once)
        return []
    try:
        with TiffImageFile(path) as image:
            count = len(_pages(image))
    except Exception:  # `open_image` will say what is wrong with it
        return []
    return [f"{path}#page={number}" for number in range(1, count + 1) if count > 1]


def _decode_path(path: str) -> Image.Image:
    page = None
    if "#page=" in path and (named := _PAGE_NAME.fullmatch(path)) and not os.path.exists(path):  # noqa: PTH110
        path, page = named[1], int(named[2])
    with open(path, "rb") as stream:  # noqa: PTH123 (making a Path is slow beside a small crop)
        return _decode(stream) if page is None else _as_shown(_at_page(TiffImageFile(stream), page))


def _decode(stream: BinaryIO) -> Image.Image:
    try:
        stream.seek(0)
    except (AttributeError, OSError):  # a pipe or a download
        stream = io.BytesIO(stream.read())
    start = stream.read(4)
    stream.seek(0)
    if start.startswith(_JPEG):
        data = stream.read()
        return _plain_jpeg(data) or _as_shown(JpegImageFile(io.BytesIO(data)))
    if start == _PNG:
        return _as_shown(PngImageFile(stream))
    Image.init()
    try:
        image = Image.open(stream, formats=[name for name in _OTHER_FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        raise ValueError("not an image in a known format" if start else "the file is empty") from None
    return _as_shown(_at_page(image, None) if isinstance(image, TiffImageFile) else image)


def _plain_jpeg(data: bytes) -> Image.Image | None:
    """A sound grey or colour JPEG with no orientation, or None for Pillow to deal with.

    Pillow parses every header in Python, which for a word crop takes longer than decoding it.
    """
    if b"Exif\0" in data or b"tiff:Orientation" in data:
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # KeyError: a rare chroma subsampling
        return None
    _check_size((width, height))
    if colours in ("CMYK", "YCCK"):
        return None
    mode, space = ("L", "GRAY") if colours == "Gray" else ("RGB", "RGB")
    try:
        return Image.frombytes(mode, (width, height), simplejpeg.decode_jpeg(data, space))
    except ValueError:  # Pillow forgives some damage, and names the rest
        return None


def _pages(image: TiffImageFile) -> list[int]:
    frames: list[int] = []
    for frame in range(MAX_PAGES + 1):
        try:
            image.seek(frame)
        except EOFError:
            return frames or [0]
        if not image.tag_v2.get(_SUBFILE_TAG, 0) & _THUMBNAIL_OR_MASK:
            frames.append(frame)
    raise ValueError(f"the file has more pages than the limit of {MAX_PAGES:,}")


def _at_page(image: TiffImageFile, page: int | None) -> TiffImageFile:
    frames = _pages(image)
    if page is None and len(frames) > 1:
        warnings.warn(
            f"only the first of a TIFF's {len(frames)} pages is used; "
            "to read them all, give the path of a .tif file to `read`",
            stacklevel=2,
        )
    if page is not None and page > len(frames):
        raise ValueError(f"the file's last page is {len(frames)}")
    image.seek(frames[(page or 1) - 1])
    return image


def _check_size(size: tuple[int, int]) -> None:
    width, height = size
    if not width or not height:
        raise ValueError(f"the image has no pixels ({width}×{height})")
    if width * height > MAX_PIXELS or max(size) > MAX_SIDE:
        raise ValueError(
            f"the image is {width}×{height}; the limit is {MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side"
        )


def _as_shown(given: Image.Image) -> Image.Image:
    _check_size(given.size)
    given.load()
    image = given
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = _flatten(image)
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    if (turn := _UPRIGHT.get(_orientation(given))) is not None:
        image = image.transpose(turn)
    if image is not given:
        image.info = {}  # or opening the result would turn it again
    return image


def _orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(_ORIENTATION_TAG)
    except (SyntaxError, struct.error):  # viewers show a picture with damaged EXIF as it is stored
        return None


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit, 32-bit and float greys, which Pillow's `convert` clips to white."""
    values = np.asarray(image)
    low, peak = float(values.min()), float(values.max())
    if not 0 <= low <= peak < float("inf"):
        raise ValueError(f"the image's values run from {low:g} to {peak:g}, so black and white are unknown")
    if image.mode == "F" and peak <= 1:
        white = 1
    elif 4096 <= peak <= 65535:
        white = 65535
    else:  # such as a camera's 10 or 12 bits in a 16-bit file, which would come out black
        white = 2 ** max(8, int(peak).bit_length()) - 1
    grey = Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey


def _flatten(image: Image.Image) -> Image.Image:
    """Composite on white, or on black where the ink is light."""
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    *bands, alpha = image.convert(mode + "A").split()
    ink = Image.merge(mode, bands)
    # Faint pixels at the edge of the ink often hold the colour of the unseen ground.
    solid = max(1, (max(level for level, count in enumerate(alpha.histogram()) if count) + 1) // 2)
    seen = ImageStat.Stat(ink.convert("L"), alpha.point(lambda level: 255 * (level >= solid)))
    light = seen.sum[0] > 127.5 * seen.count[0]
    return Image.composite(ink, Image.new(mode, image.size, "black" if light else "white"), alpha)


def as_array(picture: Any) -> NDArray[Any]:
    torch = sys.modules.get("torch")  # a tensor can exist only once torch is loaded
    if torch and isinstance(picture, torch.Tensor):
        picture = (picture.float() if picture.is_floating_point() else picture).numpy(force=True)
    if not isinstance(picture, np.ndarray):
        raise TypeError(
            "a picture is a path, bytes, an open file, a PIL image, an array or a tensor, "
            f"but got {type(picture).__name__}"
        )
    return picture


def _from_array(given: Any) -> Image.Image:
    picture = as_array(given)
    if not picture.size:
        raise UnreadableImage(f"the array of shape {picture.shape} has no pixels")
    array = _channels_last(picture, is_tensor=picture is not given)
    if array.dtype.kind == "f":
        low, high = float(array.min()), float(array.max())
        if not -1.001 <= low <= high <= 1.001:  # resampling overshoots by a rounding error
            raise UnreadableImage(
                f"floats must be in [-1, 1], but run from {low:g} to {high:g}; pass uint8 for 0 to 255"
            )
        array = np.rint((array.astype(np.float32) + 1) * 127.5).astype(np.uint8)
    elif array.dtype.name == "uint16" and array.ndim == 3:
        array = (array >> 8).astype(np.uint8)  # as Pillow reads a 16-bit colour file
    elif array.dtype.name == "bool":
        array = np.where(array, np.uint8(255), np.uint8(0))
    elif array.dtype.name not in ("uint8", "uint16"):
        raise UnreadableImage(
            f"the range of {array.dtype} pixels is unknown; pass uint8, or floats in [-1, 1]"
        )
    return Image.fromarray(np.ascontiguousarray(array))


def _channels_last(array: NDArray[Any], is_tensor: bool) -> NDArray[Any]:
    """The array as HW if it has one channel, else as HWC."""
    if array.ndim == 2:
        return array
    if array.ndim != 3 or min(array.shape[0], array.shape[2]) > 4:
        raise UnreadableImage(
            f"one picture is HW, HWC or CHW with 1 to 4 channels, but got shape {array.shape}"
        )
    # A sliver such as (4, 45, 3) could be either, so it follows the custom of its own library.
    if array.shape[0] <= 4 and (is_tensor or array.shape[2] > 4):
        array = array.transpose(1, 2, 0)
    return array[..., 0] if array.shape[2] == 1 else array
