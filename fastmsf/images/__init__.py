"""The one way from a picture to pixels, for training, evaluation, reading and export."""

from .decoding import MissingImage, Picture, UnreadableImage, open_image
from .folders import each_picture
from .preprocessing import Preprocessing, to_unit_range

__all__ = [
    "MissingImage",
    "Picture",
    "Preprocessing",
    "UnreadableImage",
    "each_picture",
    "open_image",
    "to_unit_range",
]
