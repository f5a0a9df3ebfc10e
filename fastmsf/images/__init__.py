"""The one way from a picture to pixels, for training, evaluation, reading and export."""

from .decoding import MissingImage, Picture, UnreadableImage, open_image
from .folders import IMAGE_SUFFIXES, each_picture, is_picture
from .outlines import Region, as_polygon
from .preprocessing import Preprocessing, to_unit_range
from .regions import EmptyRegion, straightened_crop, upright_crop

__all__ = [
    "IMAGE_SUFFIXES",
    "EmptyRegion",
    "MissingImage",
    "Picture",
    "Preprocessing",
    "Region",
    "UnreadableImage",
    "as_polygon",
    "each_picture",
    "is_picture",
    "open_image",
    "straightened_crop",
    "to_unit_range",
    "upright_crop",
]
