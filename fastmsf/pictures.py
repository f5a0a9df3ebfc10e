"""Drawing how crops were read: the sampling grid, the rectified image, and each character's attention."""

import colorsys
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ._plumbing.text import printable
from .engines.inference import evaluating
from .images import Picture, open_image
from .ops.offset_sample import reference, sampling_grid
from .reading import Reader, Reading
from .reading.crops import turned

_PANEL = (250, 80)
_GAP, _LINE = 10, 20
_GRID = (5, 13)
_TITLES = ("Input and sampling grid", "Rectified", "Attention", "Reading")


def draw_readings(reader: Reader, pictures: Sequence[Picture], readings: Sequence[Reading]) -> Image.Image:
    """A row for each picture and the reading that `reader` gave it.

    With a lexicon, the attention is that of the free reading.
    """
    across, down = _PANEL[0] + _GAP, _PANEL[1] + _LINE + _GAP
    sheet = Image.new("RGB", (_GAP + 4 * across, _LINE + _GAP + len(readings) * down), "white")
    pen, small, large = ImageDraw.Draw(sheet), ImageFont.load_default(14), ImageFont.load_default(22)
    for column, title in enumerate(_TITLES):
        pen.text((_GAP + column * across, 4), title, "grey", small)
    if (model := reader.model) is None:
        raise ValueError("drawing how crops were read needs the model's checkpoint, not its ONNX file")
    for row, (picture, reading) in enumerate(zip(pictures, readings, strict=True)):
        top = _LINE + _GAP + row * down
        image = turned(open_image(picture), reading.turned)
        batch = model.preprocess(image)
        transcript = reader.transcribe(batch)
        with evaluating(model), torch.no_grad():
            offsets = model.offsets(batch)
        offsets = torch.zeros(1, 2, 1, 1) if offsets is None else offsets.float().cpu()
        shown = image.convert("RGB").resize(_PANEL, Image.Resampling.BICUBIC)
        rectified = _rectify(shown, offsets)
        text = model.decode(transcript.ids)[0]
        attention = transcript.attention[0, : len(text)].float().cpu()
        for column, panel in enumerate(
            [_with_grid(shown, offsets), rectified, _tinted(rectified, attention)]
        ):
            sheet.paste(panel, (_GAP + column * across, top))
        for index, (symbol, weights) in enumerate(zip(text, attention.sum(1), strict=True)):
            centre = float(weights @ (torch.arange(len(weights)) + 0.5) / len(weights))
            place = (_GAP + 2 * across + centre * _PANEL[0], top + _PANEL[1] + 2)
            pen.text(place, printable(symbol), _colour(index, 0.7), small, anchor="ma")
        left = _GAP + 3 * across
        pen.text(
            (left, top + 12), printable(reading.text), "black", large if len(reading.text) < 16 else small
        )
        remark = f"confidence {reading.confidence:.2f}" + (
            f", turned {reading.turned}°" * bool(reading.turned)
        )
        pen.text((left, top + 44), remark, "grey", small)
    return sheet


def _rectify(image: Image.Image, offsets: Tensor) -> Image.Image:
    pixels = torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].float()
    with torch.no_grad():
        sampled = reference(pixels, offsets, image.height, image.width, True)
    return Image.fromarray(sampled[0].permute(1, 2, 0).round().byte().numpy())


def _with_grid(image: Image.Image, offsets: Tensor) -> Image.Image:
    drawn = image.copy()
    points = (sampling_grid(offsets, *_GRID)[0].clamp(-1, 1) + 1) / 2 * (torch.tensor(image.size) - 1)
    for line in [*points, *points.transpose(0, 1)]:
        ImageDraw.Draw(drawn).line(line.flatten().tolist(), (0, 230, 120))
    return drawn


def _tinted(image: Image.Image, attention: Tensor) -> Image.Image:
    """Each character's colour, as strong as its attention (characters, rows, columns) is there."""
    tinted = image.convert("L").convert("RGB")
    for index, weights in enumerate(attention):
        strength = F.interpolate((weights / weights.max())[None, None], _PANEL[::-1], mode="bilinear")[0, 0]
        tinted.paste(_colour(index, 1.0), mask=Image.fromarray((strength * 150).byte().numpy()))
    return tinted


def _colour(index: int, brightness: float) -> tuple[int, ...]:
    # Golden-ratio steps keep neighbours' hues far apart.
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 1, brightness))
