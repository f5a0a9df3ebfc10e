"""Reading unsure crops again from other views, and voting."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from .looks import Looker, vote
from .turning import Case

_UNSURE = 0.8
# Grey has lost the text when it keeps less than this share of the colours' contrast.
_FADED = 0.3


def look_again(looker: Looker, cases: list[Case]) -> None:
    """Add looks to the cases that are unsure or empty."""
    steps = looker.engine.preprocessing
    views = []
    for case in cases:
        is_unsure = case.verdict.word_confidence < _UNSURE
        if not is_unsure and case.verdict.spelling.ids:
            continue
        image = case.image()
        if steps.channels == 1 and (contrasted := colour_contrast(image)) is not None:
            case.looks = []
            views.append((case, contrasted))
            image = contrasted
        elif not is_unsure:
            continue
        views += [(case, view(image)) for view in VIEWS]
    looks = looker.look([steps.resize(view, case.crop.width_when(case.turned)) for case, view in views])
    for (case, _), look in zip(views, looks, strict=True):
        case.looks.append(look)
    for case in {id(case): case for case, _ in views}.values():
        case.verdict = vote(case.looks)


def colour_contrast(image: Image.Image) -> Image.Image | None:
    """The colours' first principal component, if plain grey loses most of its contrast."""
    if image.mode != "RGB":
        return None
    colours = np.asarray(image, np.float32).reshape(-1, 3)
    centred = colours - colours.mean(0)
    covariance = centred.T @ centred / len(centred)
    variances, axes = np.linalg.eigh(covariance)
    luma = np.array([0.299, 0.587, 0.114])
    if variances[-1] < 25 or luma @ covariance @ luma / (luma @ luma) > _FADED**2 * variances[-1]:
        return None
    grey = 128 + centred @ axes[:, -1] * (48 / np.sqrt(variances[-1]))
    return Image.fromarray(grey.clip(0, 255).astype(np.uint8).reshape(image.height, image.width))


def padded(image: Image.Image) -> Image.Image:
    margin = max(round(0.12 * image.height), 1)
    pixels = np.asarray(image)
    return Image.fromarray(np.pad(pixels, [(margin, margin)] * 2 + [(0, 0)] * (pixels.ndim - 2), "edge"))


def trimmed(image: Image.Image) -> Image.Image:
    margin = int(0.1 * image.height)
    return image.crop((0, margin, image.width, image.height - margin))


VIEWS: tuple[Callable[[Image.Image], Image.Image], ...] = (padded, trimmed)
