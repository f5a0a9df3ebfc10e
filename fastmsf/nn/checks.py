"""Checks of constructor arguments and image batches that the modules share."""

from collections.abc import Mapping

from torch import Tensor

from ..images import Preprocessing
from ..ops.checks import check_floats, check_shape


def preset[Preset](presets: Mapping[str, Preset], size: str) -> Preset:
    if size not in presets:
        raise ValueError(f"size must be one of {', '.join(presets)}, but got {size!r}")
    return presets[size]


def check_images(owner: str, images: Tensor, weight: Tensor, *shape: int | str) -> None:
    """`images` is a float batch of `shape`, on the device of the module's `weight`."""
    check_floats(owner, **{"the model": weight, "images": images})
    check_shape(owner, "images", images, "batch", *shape)


def check_batch(owner: str, images: Tensor, weight: Tensor, preprocessing: Preprocessing) -> None:
    """As `check_images`, for the shapes that `preprocessing` gives; with any width, those between too."""
    height, narrowest = preprocessing.image_size
    width = "width" if preprocessing.any_width else narrowest
    check_images(owner, images, weight, preprocessing.channels, height, width)
    widest = preprocessing.widths[-1]
    if preprocessing.any_width and not narrowest <= images.shape[3] <= widest:
        raise ValueError(f"{owner}: images must be {narrowest} to {widest} wide, but got {images.shape[3]}")
