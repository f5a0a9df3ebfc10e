"""Telling a stack of grey crops, (crops, height, width), from one picture with its channels first."""

from typing import Any

import numpy as np

from .decoding import UnreadableImage, as_array

# The channels of a colour picture have their corners in the same places, and different crops do not. The
# likeness of two planes is the cosine between their mixed second differences. Of 2,330 real colour crops,
# 99.9% have two channels over 0.67; of 797 stacks of three real crops, none has two planes over 0.17.
_UNRELATED, _UNLIKE, _ALIKE = 0.15, 0.3, 0.6
_SIDE_COMPARED = 256


def is_grey_stack(given: Any) -> bool:
    """Whether an array or tensor of three dimensions holds several pictures.

    Raises UnreadableImage if neither its shape nor its pixels settle that.
    """
    count, height, width = given.shape
    if count == 1 or not height or width <= 4:
        return False
    if not 2 <= count <= 4:
        return True
    # A fourth channel is alpha, which need not look like the others.
    planes = as_array(given[:3, :: 1 + height // _SIDE_COMPARED, :: 1 + width // _SIDE_COMPARED])
    planes = np.nan_to_num(planes.astype(np.float64), posinf=0, neginf=0)
    across = np.diff(planes, axis=2)
    corners = np.diff(across, axis=1).reshape(len(planes), -1)
    # A blank plane shows nothing, and nor does noise, whose neighbouring pixels are unrelated.
    corners = corners[corners.any(1) & ((across**2).mean((1, 2)) < 1.8 * planes.var((1, 2)))]
    if len(corners) < 2:
        return False
    corners /= np.linalg.norm(corners, axis=1, keepdims=True)
    likeness = np.abs(corners @ corners.T - np.eye(len(corners))).max(1)
    if likeness.max() < _UNLIKE:
        return True
    if likeness.max() > _ALIKE and likeness.min() > _UNRELATED:
        return False
    raise UnreadableImage(
        f"shape {tuple(given.shape)} could be one colour picture or {count} grey crops; "
        "pass [array] for one picture, or list(array) for crops"
    )
