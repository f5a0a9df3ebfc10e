"""Setting one line of text as a flat mask, from cached glyphs where the script allows."""

import unicodedata
from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .fonts import Font, open_face, render

GLYPH_CACHE_PIXELS = 250_000_000  # in em squares; a glyph's ink takes a third to all of one
SMALLEST_SMOOTH_SIZE = 30  # below it, pixels are ink or not, as a till's or a matrix printer's are


class Glyph(NamedTuple):
    ink: NDArray[np.uint8]
    left: int
    top: int  # from the baseline, so mostly negative
    advance: float


class Line(NamedTuple):
    ink: NDArray[np.uint8]  # cropped to the text
    symbols: int
    stroke: float  # this and the em are shares of the ink's height
    em: float


class Typesetter:
    """Sets text at `size` pixels to the em. Text with any of the `shaped` symbols goes through Raqm."""

    def __init__(self, size: int, shaped: frozenset[str], joins_words: bool) -> None:
        self.size, self.shaped, self.joins_words = size, shaped, joins_words
        self.face = lru_cache(2048)(open_face)
        self.glyph = lru_cache(GLYPH_CACHE_PIXELS // max(size, 32) ** 2)(self.draw_glyph)
        self.smaller: dict[int, Typesetter] = {}

    def coarse(self, size: int) -> "Typesetter":
        """A typesetter of few pixels to the em, whose text shows its grid."""
        if size not in self.smaller:
            self.smaller[size] = Typesetter(size, self.shaped, self.joins_words)
        return self.smaller[size]

    def draw_glyph(self, font: Font, symbol: str) -> Glyph | None:
        """None if the font lists the symbol but leaves it blank."""
        face = self.face(font.path, self.size)
        ink, left, top = render(face, symbol, smooth=self.size >= SMALLEST_SMOOTH_SIZE)
        if not ink.width and unicodedata.category(symbol) not in ("Zs", "Cf"):
            return None
        return Glyph(np.asarray(ink), left, top, face.getlength(symbol))

    def set_line(self, font: Font, text: str, random: Random, printed: bool = False) -> Line | None:
        """None if the font cannot show all of the text. `printed` asks for a document's lettering."""
        if printed and self.size >= SMALLEST_SMOOTH_SIZE and text.isascii() and random.random() < 0.15:
            return self.coarse(random.choice((16, 19, 24))).set_line(font, text, random, printed)
        if not font.symbols.issuperset(text):
            return None
        glyphs = [glyph for symbol in text if (glyph := self.glyph(font, symbol))]
        if len(glyphs) < len(text):
            return None
        if self.shaped.isdisjoint(text):
            placed = (self.place_print if printed else self.place)(glyphs, text, random)
        else:
            whole, _, top = render(self.face(font.path, self.size, True), text)
            placed = [(np.asarray(whole), 0, top)]
        placed = [piece for piece in placed if piece[0].size]
        if not placed:
            return None
        left, right = min(x for _, x, _ in placed), max(x + ink.shape[1] for ink, x, _ in placed)
        # Keep at least the body of a small letter in view, or a dash and a full stop would look alike.
        top = min(-int(0.4 * self.size), *(y for _, _, y in placed))
        bottom = max(0, *(y + len(ink) for ink, _, y in placed))
        if printed and random.random() < 0.4:  # the box of the whole line, whichever letters it holds
            top, bottom = min(top, -int(0.75 * self.size)), max(bottom, int(0.2 * self.size))
        line = np.zeros((bottom - top, right - left), np.uint8)
        for ink, x, y in placed:
            area = line[y - top : y - top + ink.shape[0], x - left : x - left + ink.shape[1]]
            np.maximum(area, ink, out=area)
        return Line(line, len(text), font.stroke * self.size / len(line), self.size / len(line))

    def place(
        self, glyphs: list[Glyph], text: str, random: Random
    ) -> list[tuple[NDArray[np.uint8], int, int]]:
        """Each glyph's ink, left and top: at random spacing, at times with a large initial or a bounce."""
        style = random.random()
        if style < 0.8 or (" " in text and style > 0.93):
            tracking = random.triangular(-0.06, 0.1, -0.01)
        else:
            tracking = random.uniform(0.05, 0.25 if style < 0.96 else 0.7)
        if len(text) > 2 and text[0].isalpha() and random.random() < (0.07 if text.isupper() else 0.03):
            glyphs = [enlarge(glyphs[0], random.uniform(1.15, 1.5)), *glyphs[1:]]
        bounce = 0.08 * self.size if random.random() < 0.03 else 0
        if random.random() < 0.04:  # letters of many colours
            glyphs = [each._replace(ink=faded(each.ink, 0.35, random)) for each in glyphs]
        # Crops often hold two words, which a charset with no space has to read as one.
        gap_after = (
            random.randrange(len(text) - 1)
            if self.joins_words and len(text) > 3 and random.random() < 0.03
            else -1
        )
        placed, pen = [], 0.0
        for position, glyph in enumerate(glyphs):
            lift = round(random.uniform(-bounce, bounce)) if bounce else 0
            placed.append((glyph.ink, round(pen) + glyph.left, glyph.top + lift))
            pen += max(glyph.advance + tracking * self.size, 0.85 * glyph.advance)
            if position == gap_after:
                pen += 0.27 * self.size
            elif text[position] == " ":
                pen += (random.uniform(-0.03, 0.2) + max(tracking, 0)) * self.size
        return placed

    def place_print(
        self, glyphs: list[Glyph], text: str, random: Random
    ) -> list[tuple[NDArray[np.uint8], int, int]]:
        """Even spacing, with a table's wide gaps, or the uneven strokes of a typewriter."""
        tracking = random.triangular(-0.04, 0.12 if random.random() < 0.85 else 0.3, 0) * self.size
        tabulated, typed = random.random() < 0.2, random.random() < 0.25
        word_gap = random.triangular(-0.03, 0.25, 0) * self.size + max(tracking, 0)
        faintest, shake = random.uniform(0.4, 0.9), random.uniform(0, 0.025) * self.size
        placed, pen = [], 0.0
        for symbol, glyph in zip(text, glyphs, strict=True):
            ink, x, y = glyph.ink, pen + glyph.left, float(glyph.top)
            if typed:
                ink = faded(ink, faintest, random)
                x, y = random.gauss(x, shake), random.gauss(y, shake)
            placed.append((ink, round(x), round(y)))
            pen += glyph.advance + tracking
            if symbol == " ":
                pen += word_gap + (
                    random.uniform(0.3, 2.5) * self.size if tabulated and random.random() < 0.4 else 0
                )
        return placed


def faded(ink: NDArray[np.uint8], faintest: float, random: Random) -> NDArray[np.uint8]:
    return (ink * random.uniform(faintest, 1)).astype(np.uint8)


def enlarge(glyph: Glyph, scale: float) -> Glyph:
    height, width = (round(side * scale) for side in glyph.ink.shape)
    ink = np.asarray(Image.fromarray(glyph.ink).resize((width, height), Image.Resampling.BILINEAR))
    return Glyph(ink, round(glyph.left * scale), round(glyph.top * scale), glyph.advance * scale)
