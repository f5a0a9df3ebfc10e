"""Finding text in a photo with the network that RapidOCR's package holds.

It is a DB network (Liao et al. 2020): it marks a shrunken core of each line of text. RapidOCR puts a
rectangle round each core. Where a core bends, the outline here follows it.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._plumbing.cores import usable_cores
from ..images import Region
from ..images.outlines import Points, distances_along, long_sides, points_along

Detector = Callable[[Image.Image], Iterable[Region] | None]
"""Takes an upright RGB photo, and gives a box or a polygon for each word or line, in its pixels."""

_STRIDE = 32
_LONGEST_SIDE, _MOST_ENLARGED = 8192, 2.0
_CORE_THRESHOLD, _MEAN_THRESHOLD = 0.3, 0.5
_THINNEST_CORE = 2
# DB shrinks a line by a multiple of its area over its perimeter; this multiple of the core's undoes that.
_GROWTH = 1.6
# A core that fills this much of its rectangle is straight.
_STRAIGHT = 0.65


class RapidDetector:
    """The default detector. It uses the weights inside the `rapidocr` package, and never downloads any.

    Args:
        min_pixels, max_pixels: a photo is resized to an area between these. Time grows with the area,
            and text under about 8 pixels high is missed.
    """

    def __init__(self, min_pixels: int = 400_000, max_pixels: int = 2_000_000) -> None:
        if not 0 <= min_pixels <= max_pixels or max_pixels < _STRIDE**2:
            raise ValueError(
                f"max_pixels is {max_pixels}, but must be at least 1024 and min_pixels, {min_pixels}"
            )
        package = find_spec("rapidocr")
        weights = (
            sorted(Path(package.origin).parent.glob("models/*_det_*.onnx"))
            if package and package.origin
            else []
        )
        if not weights:
            raise ImportError(
                "finding text in a photo needs the detector in RapidOCR's package: "
                'pip install "fastmsf[detect]"'
            )
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        # Idle threads would spin on the cores that the recogniser needs next.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Each new size of photo would leave its own plan of memory behind.
        options.enable_mem_pattern = False
        # Other files may have been downloaded there by RapidOCR itself.
        own = next((path for path in weights if path.name == "PP-OCRv6_det_small.onnx"), weights[-1])
        self._session = onnxruntime.InferenceSession(own, options, ["CPUExecutionProvider"])
        self.min_pixels, self.max_pixels = min_pixels, max_pixels

    def __call__(self, photo: Image.Image) -> list[Points]:
        probabilities = self.probabilities(photo)
        scale = np.divide(photo.size, probabilities.shape[::-1])
        return [outline * scale for outline in outlines(probabilities)]

    def probabilities(self, photo: Image.Image) -> NDArray[np.float32]:
        """For each pixel of the resized photo, the probability that it is in the core of a line."""
        area = photo.width * photo.height
        scale = math.sqrt(min(max(area, self.min_pixels), self.max_pixels) / area)
        scale = min(scale, _MOST_ENLARGED, _LONGEST_SIDE / max(photo.size))
        width, height = (_STRIDE * max(round(side * scale / _STRIDE), 1) for side in photo.size)
        resized = photo.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3).convert("RGB")
        blue_first = np.asarray(resized).transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C")
        (result,) = self._session.run(None, {self._session.get_inputs()[0].name: blue_first / 127.5 - 1})
        return np.asarray(result[0, 0])


@cache
def default_detector() -> RapidDetector:
    return RapidDetector()


def outlines(probabilities: NDArray[np.float32]) -> list[Points]:
    """A polygon for each core in a DB network's map: four corners if it is straight, and more if it bends."""
    import cv2  # RapidOCR's package brings it

    count, labels, boxes, _ = cv2.connectedComponentsWithStats(
        (probabilities > _CORE_THRESHOLD).view(np.uint8)
    )
    found = []
    for label in range(1, count):
        left, top, width, height, area = boxes[label].tolist()
        window = np.s_[top : top + height, left : left + width]
        core = labels[window] == label
        if min(width, height) <= _THINNEST_CORE or probabilities[window][core].mean() < _MEAN_THRESHOLD:
            continue
        contour = cv2.findContours(core.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0]
        centre, (across, down), angle = cv2.minAreaRect(contour)
        across, down = across + 1, down + 1  # a contour runs through the centres of its pixels
        outline = _bent(contour[:, 0].astype(np.float64), area) if area < _STRAIGHT * across * down else None
        if outline is None:
            grown = 2 * _growth(across, down)
            outline = cv2.boxPoints((centre, (across + grown, down + grown), angle)).astype(np.float64)
        found.append(outline + np.add([left, top], 0.5))
    return found


def _growth(length: float, thickness: float) -> float:
    return _GROWTH * length * thickness / (2 * (length + thickness))


def _bent(contour: Points, area: int) -> Points | None:
    """A band round the smoothed middle line of a core, or None if the core is not a long, even strip."""
    if (sides := long_sides(contour)) is None:
        return None
    fractions = np.linspace(0, 1, 48)
    top, bottom = (points_along(side, fractions) for side in sides)
    middle = (top + bottom) / 2
    length = float(distances_along(middle)[-1])
    if length < 2.5 * (thickness := area / max(length, 1)):
        return None
    # The sides of a blot or a fork are not an even distance apart.
    if np.abs(np.hypot(*(bottom - top).T) / thickness - 1).mean() > 0.3:
        return None
    degree = int(np.clip(length / thickness / 3, 2, 6))
    curve = np.polynomial.polynomial.polyfit(fractions, middle, degree)
    nodes = np.linspace(0, 1, 2 * degree + 3)
    centres = np.polynomial.polynomial.polyval(nodes, curve).T
    along = np.polynomial.polynomial.polyval(nodes, np.polynomial.polynomial.polyder(curve)).T
    along /= np.maximum(np.linalg.norm(along, axis=1, keepdims=True), 1e-9)
    grown = _growth(length, thickness)
    centres[[0, -1]] += grown * along[[0, -1]] * [[-1], [1]]
    down = along[:, ::-1] * [-1, 1] * (thickness / 2 + grown)
    return np.concatenate([centres - down, (centres + down)[::-1]])
