"""Whatever users hand to `read`, as a stream of decoded batches."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..images import Preprocessing, UnreadableImage, each_picture, open_image

TURNS = {0: None, 90: Image.Transpose.ROTATE_90, 270: Image.Transpose.ROTATE_270}
"""Degrees anticlockwise."""


class Crop(NamedTuple):
    """One picture's pixels for each of `TURNS` that is tried, or why it has none."""

    path: str | None
    views: list[np.ndarray[Any, Any]]
    error: UnreadableImage | None = None


class CropLoader(NamedTuple):
    preprocessing: Preprocessing
    turn: bool

    def batches(self, pictures: Any, size: int) -> Iterator[list[Crop]]:
        """Files are decoded on a second thread, one batch ahead of the caller."""
        # Anything in memory is decoded as it arrives, since its owner may reuse it for the next picture.
        stream = (
            picture if isinstance(picture, str | os.PathLike) else self.load(picture, number)
            for number, picture in enumerate(each_picture(pictures))
        )
        batch = self._finish(islice(stream, size))
        if len(batch) == size:
            with ThreadPoolExecutor(1) as thread:
                while waiting := list(islice(stream, size)):
                    ahead = thread.submit(self._finish, waiting)
                    yield batch
                    batch = ahead.result()
        if batch:
            yield batch

    def _finish(self, waiting: Iterable[Any]) -> list[Crop]:
        return [item if isinstance(item, Crop) else self.load(item) for item in waiting]

    def load(self, picture: Any, number: int = 0) -> Crop:
        path = os.fspath(picture) if isinstance(picture, str | os.PathLike) else None
        try:
            image = open_image(picture)
        except UnreadableImage as error:
            return Crop(path, [], error if path else UnreadableImage(f"picture {number}: {error}"))
        height, width = self.preprocessing.image_size
        is_tall = self.turn and image.height > image.width and height < width
        views = [turned(image, degrees) for degrees in TURNS] if is_tall else [image]
        return Crop(path, [self.preprocessing.resize(view) for view in views])

    def stack(self, crops: Iterable[Crop]) -> np.ndarray[Any, Any]:
        """All views, as uint8 (views, channels, height, width)."""
        return self.preprocessing.stack(view for crop in crops for view in crop.views)


def turned(image: Image.Image, degrees: int) -> Image.Image:
    return image if (method := TURNS[degrees]) is None else image.transpose(method)
