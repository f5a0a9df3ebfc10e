"""The value that says how a picture becomes a model's input."""

import json
import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

if TYPE_CHECKING:
    from torch import Tensor

HEIGHTS, WIDTHS = range(8, 513), range(8, 4097)
SQUEEZE = 0.7
"""With any width, a crop is drawn this much narrower than it is: letters stay legible and cost less."""
PADDING = 128
"""The grey that fills a batch to the right of its narrower crops."""
# Steps of about √2 keep the shapes few, and change a crop's proportions by a fifth at most.
_WIDTH_FACTORS = (1.44, 2, 2.8, 4, 5.6, 8, 11.2, 16, 22.4, 32)
_WIDTH_SLACK = 1.2


@dataclass(frozen=True)
class Preprocessing:
    """Crops are stretched to `image_size` (height, width), in grey or RGB.

    With `any_width`, that is the narrowest of several `widths`, and each crop takes the one that suits its
    own proportions. So its pixels never depend on the other crops of a batch.
    """

    image_size: tuple[int, int]
    channels: int
    any_width: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "image_size", checked_image_size(self.image_size))
        check_channels(self.channels)
        if not isinstance(self.any_width, bool):
            raise TypeError(f"any_width must be True or False, but got {self.any_width!r}")

    @property
    def height(self) -> int:
        return self.image_size[0]

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """Every width that a crop can take, from the narrowest."""
        narrowest = self.image_size[1]
        wider = {4 * round(narrowest * factor / 4) for factor in _WIDTH_FACTORS if self.any_width}
        return (narrowest, *sorted(width for width in wider if width > narrowest))

    @cached_property
    def _boundaries(self) -> list[float]:
        return [math.sqrt(narrower * wider) for narrower, wider in pairwise(self.widths)]

    def natural_width(self, size: tuple[int, int]) -> float:
        """The width that would suit a picture of PIL's `size`, (width, height)."""
        return SQUEEZE * self.height * size[0] / size[1]

    def width_for(self, size: tuple[int, int]) -> int:
        """The nearest of `widths` to the natural one, by ratio."""
        return self.widths[bisect_left(self._boundaries, self.natural_width(size))]

    def overflows(self, size: tuple[int, int]) -> bool:
        """Whether the picture is too long for the widest of several widths, and would be squeezed."""
        return self.any_width and self.natural_width(size) > _WIDTH_SLACK * self.widths[-1]

    def resize(self, image: Image.Image, width: int | None = None) -> NDArray[np.uint8]:
        """An image from `open_image` as (height, width, channels), at its own width by default.

        Colour becomes grey before the one antialiased bilinear resize.
        """
        width = width or self.width_for(image.size)
        if self.channels == 1 and image.mode != "L":
            image = image.convert("L")
        image = image.resize((width, self.height), Image.Resampling.BILINEAR)
        if self.channels == 3 and image.mode == "L":
            image = image.convert("RGB")
        return np.frombuffer(image.tobytes(), np.uint8).reshape(self.height, width, self.channels)

    def stack(self, crops: Iterable[NDArray[np.uint8]]) -> NDArray[np.uint8]:
        """Results of `resize` as (crops, channels, height, width), padded on the right to the widest.

        Channels stay last in memory, as the models want them.
        """
        crops = list(crops)
        width = max((crop.shape[1] for crop in crops), default=self.widths[0])
        batch = np.full((len(crops), self.height, width, self.channels), PADDING, np.uint8)
        for row, crop in zip(batch, crops, strict=True):
            row[:, : crop.shape[1]] = crop
        return batch.transpose(0, 3, 1, 2)

    def to_json(self) -> str:
        """The form in checkpoints and ONNX files, which is spelt out for readers in other languages."""
        steps = {"image_size": self.image_size, "channels": self.channels}
        steps |= {"resize": "bilinear", "range": [-1, 1]}  # type: ignore[dict-item]
        wide = {"widths": self.widths, "squeeze": SQUEEZE} if self.any_width else {}
        return json.dumps(steps | wide)

    @classmethod
    def from_json(cls, text: str) -> "Preprocessing":
        """Raises ValueError for any step that this release would not follow."""
        stored: dict[str, Any] = json.loads(text)
        try:
            value = cls(stored["image_size"], stored["channels"], "widths" in stored)
        except (KeyError, TypeError) as error:
            raise ValueError(f"its preprocessing is incomplete ({error!r})") from None
        followed = json.loads(value.to_json())
        for name in sorted(stored.keys() | followed.keys()):
            if stored.get(name) != followed.get(name):
                raise ValueError(
                    f"its preprocessing has {name} = {stored.get(name)!r}, "
                    f"but this fastmsf can only do {followed.get(name)!r}"
                )
        return value


def check_channels(channels: int) -> None:
    if channels not in (1, 3):
        raise ValueError(f"channels must be 1 (grey) or 3 (RGB), but got {channels!r}")


def checked_image_size(image_size: Sequence[int]) -> tuple[int, int]:
    if not isinstance(image_size, Sequence) or len(image_size) != 2:
        raise ValueError(f"image_size must be (height, width), but got {image_size!r}")
    for name, side, allowed in zip(("height", "width"), image_size, (HEIGHTS, WIDTHS), strict=True):
        if not isinstance(side, int) or side not in allowed:
            raise ValueError(
                f"image_size's {name} must be a whole number from {allowed[0]} to {allowed[-1]}, "
                f"but got {side!r}"
            )
    return image_size[0], image_size[1]


def to_unit_range(pixels: "Tensor") -> "Tensor":
    """uint8 pixels as floats in [-1, 1]."""
    return pixels.float().div_(127.5).sub_(1)
