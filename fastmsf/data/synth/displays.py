"""Lettering that needs no font: seven segments, and a matrix of dots."""

from random import Random

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from .lettering import Line

# The usual letters: a is the top, b to f run clockwise, and g is the middle. Some digits have two forms.
SEGMENTS = {
    "0": ("abcdef",), "1": ("bc",), "2": ("abdeg",), "3": ("abcdg",), "4": ("bcfg",), "5": ("acdfg",),
    "6": ("acdefg", "acdefg", "cdefg"), "7": ("abc", "abc", "abcf"), "8": ("abcdefg",),
    "9": ("abcdfg", "abcdfg", "abcfg"), "-": ("g",),
}  # fmt: skip
# Each segment's ends, in digit widths across and half heights down.
_ENDS = {
    "a": (0, 0, 1, 0), "b": (1, 0, 1, 1), "c": (1, 1, 1, 2), "d": (0, 2, 1, 2),
    "e": (0, 1, 0, 2), "f": (0, 0, 0, 1), "g": (0, 1, 1, 1),
}  # fmt: skip
_DIGIT_HEIGHT = 64

# Seven rows of five dots. Each row is one digit in base 32, with the leftmost dot as its highest bit.
_MATRIX = """
    0:ehjlphe 0:ehhhhhe 1:4c4444e 2:eh1248v 2:eh168gv 3:v2421he 3:eh161he 4:26aiv22 5:vgu11he 6:68guhhe
    6:ehguhhe 7:v124888 7:v122444 8:ehhehhe 9:ehhf12c 9:ehhf1he A:ehhvhhh A:4ahhvhh B:uhhuhhu C:ehggghe
    D:sihhhis D:uhhhhhu E:vgguggv F:vgguggg G:ehgnhhf H:hhhvhhh I:e44444e J:72222ic K:hikokih L:ggggggv
    M:hrllhhh N:hhpljhh O:ehhhhhe P:uhhuggg Q:ehhhlid R:uhhukih S:fgge11u S:ehge1he T:v444444 U:hhhhhhe
    V:hhhhha4 W:hhhllla X:hha4ahh Y:hha4444 Z:v1248gv /:01248g0 /:11248gg -:000v000 .:00000cc ::0cc0cc0
    ,:0000c48 #:aavavaa (:2488842 ):8422248 %:op248j3 $:4fke5u4 +:044v440 *:04lel40
"""
DOTS: dict[str, list[NDArray[np.uint8]]] = {" ": [np.zeros((7, 3), np.uint8)]}
for _entry in _MATRIX.split():
    _rows = np.array([[int(row, 32)] for row in _entry[2:]], np.uint8)
    DOTS.setdefault(_entry[0], []).append(np.unpackbits(_rows, axis=1)[:, 3:])


def segment_line(text: str, random: Random) -> Line:
    """Digits, a minus, points and colons, as a liquid-crystal or LED display shows them."""
    width, thickness = _DIGIT_HEIGHT * random.uniform(0.38, 0.62), _DIGIT_HEIGHT * random.uniform(0.07, 0.17)
    space = thickness * 2 + _DIGIT_HEIGHT * random.uniform(0.04, 0.22)
    slant, gap = random.choice((0, random.uniform(0.04, 0.2))), thickness * random.uniform(-0.1, 0.3)
    unlit, form = random.choice((0, 0, random.randint(10, 45))), random.randrange(3)
    # Meters often show the decimals smaller.
    decimals = random.uniform(0.55, 0.8) if random.random() < 0.25 else 1
    base = _DIGIT_HEIGHT + thickness / 2
    canvas = Image.new("L", (round((len(text) + 1) * (width + space)), round(_DIGIT_HEIGHT + thickness) + 1))
    pen, left, scale = ImageDraw.Draw(canvas), thickness, 1.0

    def shape(points: list[tuple[float, float]], level: int) -> None:
        pen.polygon([(x + slant * (base - y), y) for x, y in points], level)

    for symbol in text:
        if symbol in ".:":
            left += (symbol == ":") * space / 2
            x, half = left - space / 2, thickness * 0.55
            for y in [base] if symbol == "." else [base - 0.3 * _DIGIT_HEIGHT, base - 0.7 * _DIGIT_HEIGHT]:
                shape(
                    [(x - half, y - half), (x + half, y - half), (x + half, y + half), (x - half, y + half)],
                    255,
                )
            left, scale = left + (symbol == ":") * space / 2, decimals if symbol == "." else 1
            continue
        lit = SEGMENTS[symbol][form % len(SEGMENTS[symbol])]
        for name in sorted(_ENDS if unlit else lit, key=lit.__contains__):
            across, down = np.reshape(_ENDS[name], (2, 2)).T
            ends = np.stack([left + across * width * scale, base - (1 - down / 2) * _DIGIT_HEIGHT * scale], 1)
            shape(_hexagon(ends, thickness * scale**0.5 / 2, gap), 255 if name in lit else unlit)
        left += width * scale + space
    ink = np.asarray(canvas.crop(canvas.getbbox()) if text.strip("-.:") else canvas)
    return Line(ink, sum(symbol not in ".:" for symbol in text) or 1, thickness / len(ink), 1.3)


def _hexagon(ends: NDArray[np.float64], half: float, gap: float) -> list[tuple[float, float]]:
    (x0, y0), (x1, y1) = ends.tolist()
    along = [
        (gap, 0),
        (gap + half, half),
        (-gap - half, half),
        (-gap, 0),
        (-gap - half, -half),
        (gap + half, -half),
    ]
    starts = [(x0, y0), (x0, y0), (x1, y1), (x1, y1), (x1, y1), (x0, y0)]
    return [
        (x + a, y + b) if y0 == y1 else (x + b, y + a) for (x, y), (a, b) in zip(starts, along, strict=True)
    ]


def matrix_line(text: str, random: Random) -> Line:
    """Text of `DOTS` in five by seven dots."""
    form, gap = random.randrange(2), np.zeros((7, random.choice((1, 1, 2))), np.uint8)
    cells = [part for symbol in text for part in (DOTS[symbol][form % len(DOTS[symbol])], gap)]
    return dotted(np.hstack(cells[:-1]), len(text), 9.5, random)


def dotted(bitmap: NDArray[np.uint8], symbols: int, em: float, random: Random) -> Line:
    """A dot for each lit cell of `bitmap`, whose lettering has `em` cells to the em."""
    pitch = 6 if em < 13 else 4
    y, x = abs(np.mgrid[:pitch, :pitch] - (pitch - 1) / 2)
    radius = pitch * random.uniform(0.33, 0.62)
    dot = np.clip(radius + 0.5 - (np.hypot(x, y) if random.random() < 0.75 else np.maximum(x, y)), 0, 1)
    strength = np.random.default_rng(random.getrandbits(32)).uniform(
        random.uniform(100, 255), 255, bitmap.shape
    )
    ink = (
        ((bitmap * strength)[:, None, :, None] * dot[:, None])
        .astype(np.uint8)
        .reshape(len(bitmap) * pitch, -1)
    )
    # Dots carry less ink than a stroke of their width.
    return Line(ink, symbols, 0.6 / len(bitmap), em / len(bitmap))
