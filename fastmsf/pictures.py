"""Drawing how crops were read, and where the text of a photo is. Only a model's attention needs torch."""

import colorsys
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from ._plumbing.text import printable
from .images import Picture, open_image
from .images.outlines import distances_along, long_sides, points_along
from .reading import Reader, Reading
from .reading.crops import turned

_PANEL = (250, 80)
_GAP, _LINE = 10, 20
_SHEET_WIDTH = _GAP + 4 * (_PANEL[0] + _GAP)
# A crop that is this many times as wide as high is a line: its panels are wide, and stand one above another.
_LINE_ASPECT, _LINE_HEIGHT = 7, 48
_GRID_ROWS, _GRID_STEP = 5, 20
_TITLES = ("Input and sampling grid", "Rectified", "Attention", "Reading")
_PHOTO_SIDES = (800, 2400)
_SURE, _UNSURE = (0, 150, 60), (230, 40, 40)


def draw_readings(reader: Reader, pictures: Sequence[Picture], readings: Sequence[Reading]) -> Image.Image:
    """A row for each picture and the reading that `reader` gave it.

    The attention is that of one free reading, before any second look, lexicon or pattern. An .onnx file
    does not give its attention, so then only the input and the reading are drawn.
    """
    rows = [_row(reader, picture, reading) for picture, reading in zip(pictures, readings, strict=True)]
    top = _LINE + _GAP
    sheet = Image.new("RGB", (_SHEET_WIDTH, top + sum(row.height for row in rows)), "white")
    titles = _TITLES if reader.model is not None else ("Input", "Reading")
    for column, title in enumerate(titles):
        ImageDraw.Draw(sheet).text((_GAP + column * (_PANEL[0] + _GAP), 4), title, "grey", _font(14))
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    return sheet


def draw_photo(photo: Picture, readings: Sequence[Reading]) -> Image.Image:
    """The photo with an outline round each reading, beside a pale copy that has the text in its place.

    Outlines are green, or red where `word_confidence` is under a half.
    """
    image = open_image(photo).convert("RGB")
    scale = float(np.clip(max(image.size), *_PHOTO_SIDES)) / max(image.size)
    image = image.resize((math.ceil(image.width * scale), math.ceil(image.height * scale)), reducing_gap=3)
    written = Image.blend(image, Image.new("RGB", image.size, "white"), 0.92)
    for reading in readings:
        if reading.polygon is None:
            raise ValueError(f"the reading {reading.text!r} has no polygon; draw the results of read_photo")
        polygon = np.array(reading.polygon) * scale
        if (sides := long_sides(polygon)) is None:
            continue
        colour = _SURE if reading.word_confidence >= 0.5 else _UNSURE
        outline = np.concatenate([sides[0], sides[1][::-1], sides[0][:1]]).ravel().tolist()
        ImageDraw.Draw(image).line(outline, colour, max(image.size) // 400)
        ImageDraw.Draw(written).line(outline, colour)
        _write_along(written, printable(reading.text), *sides)
    place = (image.width + _GAP, 0) if image.width < 1.5 * image.height else (0, image.height + _GAP)
    sheet = Image.new("RGB", (place[0] + image.width, place[1] + image.height), "white")
    sheet.paste(image)
    sheet.paste(written, place)
    return sheet


def _write_along(
    image: Image.Image, text: str, top: NDArray[np.float64], bottom: NDArray[np.float64]
) -> None:
    """Write straight, in the direction of the strip and at its middle."""
    length = min(distances_along(top)[-1], distances_along(bottom)[-1], max(image.size))
    font = _fitting_font(text, length, min(0.7 * math.dist(top[0], bottom[0]), 64))
    _, _, right, low = font.getbbox(text)
    ink = Image.new("L", (int(right) + 1, int(low) + 1))
    ImageDraw.Draw(ink).text((0, 0), text, 255, font)
    across, down = top[-1] + bottom[-1] - top[0] - bottom[0]
    ink = ink.rotate(-math.degrees(math.atan2(down, across)), Image.Resampling.BICUBIC, expand=True)
    x, y = (points_along(top, np.array([0.5])) + points_along(bottom, np.array([0.5])))[0] / 2
    image.paste("black", (round(x - ink.width / 2), round(y - ink.height / 2)), ink)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has no accents, so it comes last."""
    for name in ("DejaVuSans.ttf", "Arial.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _fitting_font(text: str, width: float, size: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    fitting = 20 * width / max(_font(20).getlength(text), 1)
    return _font(max(int(min(size, fitting)), 10))


def _row(reader: Reader, picture: Picture, reading: Reading) -> Image.Image:
    image = turned(open_image(picture), reading.turned)
    is_line = image.width > _LINE_ASPECT * image.height
    size = (min(_LINE_HEIGHT * image.width // image.height, _SHEET_WIDTH - 2 * _GAP), _LINE_HEIGHT)
    shown = image.convert("RGB").resize(size if is_line else _PANEL, Image.Resampling.BICUBIC)
    panels, symbols = _panels(reader, image, shown)
    if is_line:
        places = [(_GAP, number * (shown.height + 2)) for number in range(len(panels))]
        left, top = _GAP, places[-1][1] + shown.height + _LINE
    else:
        places = [(_GAP + number * (shown.width + _GAP), 0) for number in range(len(panels))]
        left, top = places[-1][0] + shown.width + _GAP, 12
    row = Image.new(
        "RGB", (_SHEET_WIDTH, top + 68 + is_line * _GAP + (not is_line) * (_LINE + _GAP)), "white"
    )
    pen = ImageDraw.Draw(row)
    for panel, place in zip(panels, places, strict=True):
        row.paste(panel, place)
    for index, (symbol, centre) in enumerate(symbols):
        below = (places[-1][0] + centre * shown.width, places[-1][1] + shown.height + 2)
        pen.text(below, printable(symbol), _colour(index, 0.7), _font(14), anchor="ma")
    text = printable(reading.text)
    pen.text((left, top), text, "black", _fitting_font(text, _SHEET_WIDTH - _GAP - left, 22))
    remark = f"confidence {reading.confidence:.2f}" + f", turned {reading.turned}°" * bool(reading.turned)
    pen.text((left, top + 32), remark, "grey", _font(14))
    return row


def _panels(
    reader: Reader, image: Image.Image, shown: Image.Image
) -> tuple[list[Image.Image], list[tuple[str, float]]]:
    """The panels of one crop, and each symbol with its place from 0 to 1 across the last of them."""
    if (model := reader.model) is None:
        return [shown], []
    import torch

    from .engines.inference import evaluating
    from .ops.offset_sample import reference, sampling_grid

    batch = model.preprocess(image)
    transcript = reader.transcribe(batch)
    with evaluating(model), torch.no_grad():
        offsets = model.offsets(batch)
    offsets = torch.zeros(1, 2, 1, 1) if offsets is None else offsets.float().cpu()
    pixels = torch.tensor(np.asarray(shown)).permute(2, 0, 1)[None].float()
    sampled = reference(pixels, offsets, shown.height, shown.width, True)
    rectified = Image.fromarray(sampled[0].permute(1, 2, 0).round().byte().numpy())
    grid = sampling_grid(offsets, _GRID_ROWS, shown.width // _GRID_STEP + 1)[0].numpy()
    text = model.decode(transcript.ids)[0]
    attention = transcript.attention[0, : len(text)].float().cpu().numpy()
    across = attention.sum(1)
    centres = across @ (np.arange(across.shape[1]) + 0.5) / across.shape[1] / across.sum(1)
    panels = [_with_grid(shown, grid), rectified, _tinted(rectified, attention)]
    return panels, list(zip(text, centres.tolist(), strict=True))


def _with_grid(image: Image.Image, grid: NDArray[np.float32]) -> Image.Image:
    drawn = image.copy()
    points = (grid.clip(-1, 1) + 1) / 2 * np.subtract(image.size, 1)
    for line in [*points, *points.swapaxes(0, 1)]:
        ImageDraw.Draw(drawn).line(line.ravel().tolist(), (0, 230, 120))
    return drawn


def _tinted(image: Image.Image, attention: NDArray[np.float32]) -> Image.Image:
    """Each character's colour, as strong as its attention (characters, rows, columns) is there."""
    tinted = image.convert("L").convert("RGB")
    for index, weights in enumerate(attention):
        strength = Image.fromarray((150 * weights / weights.max()).astype(np.uint8))
        tinted.paste(_colour(index, 1.0), mask=strength.resize(image.size, Image.Resampling.BILINEAR))
    return tinted


def _colour(index: int, brightness: float) -> tuple[int, ...]:
    # Golden-ratio steps keep neighbours' hues far apart.
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 1, brightness))
