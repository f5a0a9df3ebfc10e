"""Lines put together: a plate with its small print, two rows, and letters in a column."""

from collections.abc import Sequence
from random import Random

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from .lettering import Line


def _resized(ink: NDArray[np.uint8], width: float, height: float) -> Image.Image:
    return Image.fromarray(ink).resize(
        (max(round(width), 1), max(round(height), 1)), Image.Resampling.BILINEAR
    )


def _like(line: Line, ink: NDArray[np.uint8], symbols: int | None = None) -> Line:
    """`line` as part of a larger picture, `ink`."""
    share = len(line.ink) / len(ink)
    return Line(ink, symbols or line.symbols, line.stroke * share, line.em * share)


def plate(number: Line, small_print: Sequence[Line], random: Random) -> Line:
    """A number plate, with up to two lines of small print, stickers, an emblem and a frame."""
    high = len(number.ink)
    long = high * number.symbols * random.uniform(0.42, 0.7)
    above, below = (
        high * random.uniform(0.4, 0.7) if at < len(small_print) else high * 0.18 for at in range(2)
    )
    left, right = (high * (random.uniform(0.1, 0.3) if random.random() < 0.8 else 0.7) for _ in range(2))
    canvas = Image.new("L", (round(left + long + right), round(above + high + below)))
    pen, (width, height) = ImageDraw.Draw(canvas), canvas.size
    for _ in range(random.choice((0, 0, 1, 3))):  # a faint landscape behind the number
        x, y, reach = random.uniform(0, width), random.uniform(0, height), random.uniform(0.3, 1.2) * high
        pen.regular_polygon(
            (x, y, reach), random.choice((3, 4, 12)), random.randrange(90), random.randint(20, 90)
        )
    for line, top, room in zip(small_print, (0, above + high), (above, below), strict=False):
        tall = room * random.uniform(0.45, 0.85)
        stencil = _resized(line.ink, min(tall * line.ink.shape[1] / len(line.ink), 0.85 * width), tall)
        corner = (round((width - stencil.width) * random.uniform(0.35, 0.65)), round(top + (room - tall) / 2))
        canvas.paste(random.randint(130, 255), corner, stencil)
        for x in (0.03 * width, 0.97 * width - room):
            if random.random() < 0.3:
                pen.rectangle((x, top + 0.2 * room, x + room, top + 0.85 * room), random.randint(70, 255))
    if left > 0.5 * high:  # the country's band
        pen.rectangle((0, 0, left - 0.2 * high, height), random.randint(100, 220))
    stencil = _resized(number.ink, long, high)
    canvas.paste(255, (round(left), round(above)), stencil)
    start, gap = _widest_gap(np.asarray(stencil))
    if gap > 0.22 * high and random.random() < 0.5:
        emblem = (left + start + gap / 2, above + high / 2, gap * random.uniform(0.2, 0.45))
        pen.regular_polygon(emblem, random.choice((3, 5, 12)), random.randrange(90), random.randint(90, 255))
    if random.random() < 0.7:
        pen.rounded_rectangle(
            (0, 0, width - 1, height - 1), high // 5, None, random.randint(90, 255), random.randint(1, 3)
        )
    return _like(number, np.asarray(canvas))


def _widest_gap(ink: NDArray[np.uint8]) -> tuple[int, int]:
    inked = np.flatnonzero(np.r_[True, ink.max(0) > 64, True])
    widest = np.diff(inked).argmax()
    return int(inked[widest]), int(inked[widest + 1] - inked[widest] - 1)


def with_unit(number: Line, unit: Line, random: Random) -> Line:
    """A meter's reading, and the unit in small print to its right."""
    high, long = number.ink.shape
    tall = high * random.uniform(0.2, 0.38)
    stencil = _resized(unit.ink, tall * unit.ink.shape[1] / len(unit.ink), tall)
    canvas = Image.new("L", (long + high // 6 + stencil.width, high))
    canvas.paste(Image.fromarray(number.ink))
    canvas.paste(stencil, (long + high // 6, round(random.random() * (high - tall))))
    return number._replace(ink=np.asarray(canvas))


def stack(rows: Sequence[Line], random: Random) -> NDArray[np.uint8]:
    """The rows from top to bottom, centred."""
    width = max(row.ink.shape[1] for row in rows)
    gap = round(max(len(row.ink) for row in rows) * random.uniform(0.1, 0.5))
    padded = []
    for row in rows:
        spare = width - row.ink.shape[1]
        padded.append(np.pad(row.ink, ((0, gap), (spare // 2, spare - spare // 2))))
    return np.vstack(padded)[: -gap or None]


def two_rows(upper: Line, lower: Line, random: Random) -> Line:
    return _like(upper, stack([upper, lower], random), max(upper.symbols, lower.symbols))


def column(letters: Sequence[Line], random: Random) -> Line:
    """Upright letters below each other: mostly turned anticlockwise, as `Reader` turns a tall crop."""
    ink = stack(letters, random)
    if random.random() < 0.15:
        return _like(letters[0], ink, 1)
    return _like(letters[0], np.ascontiguousarray(np.rot90(ink)), len(letters))
