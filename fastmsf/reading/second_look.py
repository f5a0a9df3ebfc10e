"""Reading unsure crops again from other views, and voting."""

import math
from typing import Any

import numpy as np
from PIL import Image, ImageChops

from ..engines.interface import ATTENTION_COLUMNS, PIXELS_A_COLUMN
from ..images import Preprocessing
from .english import favoured
from .looks import Case, Looker, tally, vote

# Other views almost never outvote a reading above this.
_UNSURE = 0.6
# Below this, the colours are checked for text that grey has lost.
_SURE = 0.9
# Grey may have lost the text when it keeps less than this share of the colours' contrast.
_FADED = 0.5
# A crop whose sides differ by less than this may hold a steep word, so it is also turned by these degrees.
_TILTED_PROPORTIONS, _TILT = 3, 25
_LUMA = np.array([0.299, 0.587, 0.114])
_SAMPLED = (48, 16)
# The standard deviations, in grey levels, of a projection and of the faintest colours that are worth one.
_SPREAD, _FAINTEST = 48, 3


def recover_colours(looker: Looker, cases: list[Case]) -> None:
    """Where grey has lost the text, as with red on green of equal brightness, read the colours' contrast."""
    steps, faded = looker.engine.preprocessing, []
    for case in cases if steps.channels == 1 else ():
        if case.verdict.word_confidence < _SURE or not case.verdict.spelling.ids:
            contrasted, kept = colour_contrast(case.crop.image())
            if kept < _FADED:
                faded.append((case, contrasted))
    looks = looker.look([steps.resize(image, case.crop.width_when(0)) for case, image in faded])
    for (case, image), look in zip(faded, looks, strict=True):
        grey, coloured = case.verdict, vote([look])
        if coloured.spelling.ids and (
            not grey.spelling.ids or coloured.word_confidence > grey.word_confidence
        ):
            case.crop.picture, case.looks, case.verdict = image, [look], coloured


def look_again(looker: Looker, cases: list[Case]) -> None:
    """Add looks to the unsure cases, and let them all vote."""
    unsure = [case for case in cases if case.verdict.word_confidence < _UNSURE]
    views = [_views(case, looker.engine.preprocessing) for case in unsure]
    looks = iter(looker.look([view for own in views for view in own]))
    for case, own in zip(unsure, views, strict=True):
        case.looks += [next(looks) for _ in own]
        verdicts = tally(case.looks)
        # The chance of some text is spread over many spellings, so "no text" must have a majority to win.
        standing = [each for each in verdicts if each.spelling.ids or each.confidence > 0.5]
        case.verdict = favoured(standing or verdicts, looker.tokenizer.decode)


def _views(case: Case, steps: Preprocessing) -> list[Any]:
    image = case.image()
    width = case.crop.width_when(case.turned) or steps.width_for(image.size)
    opposite = ImageChops.invert(image)
    if steps.any_width and width > ATTENTION_COLUMNS * PIXELS_A_COLUMN:
        # A line costs more to read, and what it most often lacks is room for narrow letters.
        return [steps.resize(opposite, next((wider for wider in steps.widths if wider > width), width))]
    # A margin that followed a sliver's height would need gigabytes.
    margin = max(round(0.12 * min(image.height, _TILTED_PROPORTIONS * image.width)), 1)
    views = [_framed(image, margin), _trimmed(opposite)]
    if max(image.size) < _TILTED_PROPORTIONS * min(image.size):
        views += [_tilted(image, _TILT), _tilted(image, -_TILT)]
    return [steps.resize(view, width) for view in views]


def colour_contrast(image: Image.Image) -> tuple[Image.Image, float]:
    """The colours' first principal component, and the share of its contrast that plain grey keeps."""
    if image.mode != "RGB":
        return image, 1.0
    colours = np.asarray(image.resize(_SAMPLED, Image.Resampling.NEAREST), np.float64).reshape(-1, 3)
    centred = colours - (mean := colours.mean(0))
    covariance = centred.T @ centred / len(centred)
    variances, axes = np.linalg.eigh(covariance)
    if variances[-1] < _FAINTEST**2:
        return image, 1.0
    axis = axes[:, -1] * np.copysign(_SPREAD / np.sqrt(variances[-1]), axes[:, -1] @ _LUMA)
    kept = np.sqrt(max(_LUMA @ covariance @ _LUMA, 0) / (_LUMA @ _LUMA) / variances[-1])
    return image.convert("L", (*axis.tolist(), float(128 - axis @ mean))), float(kept)


def _framed(image: Image.Image, margin: int) -> Image.Image:
    pixels = np.asarray(image)
    return Image.fromarray(np.pad(pixels, [(margin, margin)] * 2 + [(0, 0)] * (pixels.ndim - 2), "edge"))


def _tilted(image: Image.Image, degrees: float) -> Image.Image:
    """Turned anticlockwise, and cut to the box that a word which fell so steeply would then fill."""
    (width, height), cos, sin = image.size, math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    long, high = (
        width * cos + 0.8 * height * abs(sin),
        max(height * cos - 0.3 * width * abs(sin), 0.65 * height),
    )
    ground = _framed(image, max(image.size) // 3 + 1)
    x, y = ground.width / 2 - (long * cos - high * sin) / 2, ground.height / 2 - (long * sin + high * cos) / 2
    size, source = (math.ceil(long), math.ceil(high)), (cos, -sin, x, sin, cos, y)
    return ground.transform(size, Image.Transform.AFFINE, source, Image.Resampling.BILINEAR)


def _trimmed(image: Image.Image) -> Image.Image:
    margin = int(0.1 * image.height)
    return image.crop((0, margin, image.width, image.height - margin))
