"""Whatever users hand to `read`, as a stream of decoded batches."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from PIL import Image

from ..images import Preprocessing, UnreadableImage, each_picture, open_image
from ..images.preprocessing import PADDING, SQUEEZE

_TURNS = {90: Image.Transpose.ROTATE_90, 180: Image.Transpose.ROTATE_180, 270: Image.Transpose.ROTATE_270}
# A crop is kept for further looks at no more than about this many times the model's height.
_KEPT_HEIGHTS = 4


@dataclass(slots=True)
class Crop:
    """One input, decoded."""

    index: int
    path: str | None
    pixels: Any  # (height, width, channels), as `Engine.encode` takes them
    picture: Image.Image | None = None  # None for a row of a batch from `preprocess`
    cut_short: bool = False  # it was too long for the widest width, and this is its start

    def image(self) -> Image.Image:
        if self.picture is None:
            self.picture = open_image(self.pixels)
        return self.picture

    def width_when(self, turn: int) -> int | None:
        """The width to read it at when turned, if that is not found from its proportions."""
        return None if turn % 180 else int(self.pixels.shape[1])


class CropLoader(NamedTuple):
    preprocessing: Preprocessing

    def batches(self, pictures: Any, size: int) -> Iterator[list[Crop | UnreadableImage]]:
        """Files are decoded on a second thread, one batch ahead of the caller."""
        stream = self._rows(pictures) if self._is_preprocessed(pictures) else self._waiting(pictures)
        batch = self._finish(islice(stream, size))
        if len(batch) == size:
            with ThreadPoolExecutor(1) as thread:
                while waiting := list(islice(stream, size)):
                    ahead = thread.submit(self._finish, waiting)
                    yield batch
                    batch = ahead.result()
        if batch:
            yield batch

    def load(self, index: int, picture: Any) -> Crop | UnreadableImage:
        path = os.fspath(picture) if isinstance(picture, str | os.PathLike) else None
        try:
            image = open_image(picture)
        except UnreadableImage as error:
            fault = error if path else UnreadableImage(f"picture {index}: {error}")
            fault.index = index
            return fault
        steps = self.preprocessing
        if cut_short := steps.overflows(image.size):
            image = image.crop(
                (0, 0, round(steps.widths[-1] / SQUEEZE * image.height / steps.height), image.height)
            )
        pixels = steps.resize(image)
        if (factor := min(image.size) // (_KEPT_HEIGHTS * steps.height // 2)) > 1:
            image = image.reduce(factor)
        elif path is None:
            image = image.copy()  # its owner may reuse it for the next picture
        return Crop(index, path, pixels, image, cut_short)

    def _waiting(self, pictures: Any) -> Iterator[Any]:
        """Anything in memory is decoded as it arrives, and files are left for `_finish`."""
        for index, picture in enumerate(each_picture(pictures)):
            yield (index, picture) if isinstance(picture, str | os.PathLike) else self.load(index, picture)

    def _finish(self, waiting: Iterable[Any]) -> list[Crop | UnreadableImage]:
        return [self.load(*item) if isinstance(item, tuple) else item for item in waiting]

    def _is_preprocessed(self, batch: Any) -> bool:
        steps, shape = self.preprocessing, list(getattr(batch, "shape", ()))
        if (
            len(shape) != 4
            or tuple(shape[1:3]) != (steps.channels, steps.height)
            or "float" not in str(batch.dtype)
        ):
            return False
        # Anything out of range goes the usual way, which says what is wrong with it.
        return shape[0] > 0 and shape[3] in steps.widths and bool(abs(batch).max() <= 1)

    def _rows(self, batch: Any) -> Iterator[Crop]:
        """Each row without its padding. A tensor stays on its device, so only what arrays share is used."""
        widths = [self.preprocessing.widths[0]] * len(batch)
        for width, wider in zip(self.preprocessing.widths, self.preprocessing.widths[1:], strict=False):
            if width < batch.shape[3]:
                shown = abs(batch[..., width:wider] - (PADDING / 127.5 - 1)) > 1e-3
                rows = shown.reshape(len(batch), -1).any(1).tolist()
                widths = [wider if goes_on else own for own, goes_on in zip(widths, rows, strict=True)]
        for index, (row, width) in enumerate(zip(batch.swapaxes(1, 2).swapaxes(2, 3), widths, strict=True)):
            yield Crop(index, None, row if width == batch.shape[3] else row[:, :width])


def turned(image: Image.Image, degrees: int) -> Image.Image:
    """The image turned anticlockwise by a multiple of 90 degrees."""
    return image.transpose(_TURNS[degrees]) if degrees else image
