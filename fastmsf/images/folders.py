"""Finding the pictures in what a user hands over."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .decoding import page_names
from .stacks import is_grey_stack

IMAGE_SUFFIXES = frozenset(
    {
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
        *(".avif", ".jp2", ".j2k", ".jpx", ".pbm", ".pgm", ".ppm", ".pnm"),
        # These are not decoded, but they are pictures, so they must be reported.
        *(".heic", ".heif", ".jxl", ".tga", ".pcx", ".psd", ".qoi", ".exr", ".cr3", ".raf", ".orf", ".rw2"),
    }
)
_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0\0\0\0"
    rb"|P[1-6f]\s+(#|\d+\s+\d+\s)|....jP  |\xff\x4f\xff\x51|....ftyp(avi[fs]|hei[cx]|mif1)",
    re.DOTALL,
)


def each_picture(pictures: Any) -> Iterator[Any]:
    """One picture or many, one at a time.

    A folder gives the images below it in order of name, a TIFF file its pages, and a stack its crops.
    """
    for picture in [pictures] if _is_one(pictures) else pictures:
        if not isinstance(picture, str | os.PathLike):
            yield picture
            continue
        is_folder = picture and os.path.isdir(picture)  # noqa: PTH112 (faster)
        for path in _images_below(os.fspath(picture)) if is_folder else [picture]:
            name = os.fsdecode(path)
            if name.lower().endswith((".tif", ".tiff")) and (pages := page_names(name)):
                yield from pages
            else:
                yield path


def is_picture(path: str | os.PathLike[str]) -> bool:
    """Whether the file has the suffix of a picture, or starts as one does."""
    path = Path(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        if not path.is_file():  # opening a pipe would wait
            return False
        with path.open("rb") as stream:
            return _SIGNATURES.match(stream.read(32)) is not None
    except OSError:
        return False


def _is_one(pictures: Any) -> bool:
    if hasattr(pictures, "ndim"):
        return pictures.ndim == 2 or (pictures.ndim == 3 and not is_grey_stack(pictures))
    return (
        not isinstance(pictures, Iterable)
        or isinstance(pictures, str | bytes | bytearray | memoryview)
        or hasattr(pictures, "read")
    )


def _images_below(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise error

    found, seen = False, set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # links can run in a circle
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if is_picture(path):
                found = True
                yield str(path)
    if not found:
        raise FileNotFoundError(f"the folder {folder} holds no images")
