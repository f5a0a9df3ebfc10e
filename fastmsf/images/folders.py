"""Finding the pictures in what a user hands over."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2"),
    *(".pbm", ".pgm", ".ppm", ".heic"),  # HEIC is not decoded, but must be reported
}


def each_picture(pictures: Any) -> Iterator[Any]:
    """One picture or many, with each folder replaced by the images below it, in order of name."""
    is_many = isinstance(pictures, Iterable) and not isinstance(
        pictures, str | bytes | bytearray | memoryview
    )
    for picture in pictures if is_many and getattr(pictures, "ndim", 4) not in (2, 3) else [pictures]:
        if isinstance(picture, str | os.PathLike) and picture and os.path.isdir(picture):  # noqa: PTH112 (faster)
            yield from _images_below(os.fspath(picture))
        else:
            yield picture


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
            if path.suffix.lower() in _IMAGE_SUFFIXES:
                found = True
                yield str(path)
    if not found:
        raise FileNotFoundError(f"the folder {folder} holds no images")
