"""`SyntheticWords`: texts, fonts, poses, paint and camera, put together."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._plumbing.files import StrPath
from ...charset import PRINTABLE, Tokenizer, describe
from ...images import Preprocessing
from ..effects import Dice, photograph, relight
from .fonts import load_fonts
from .geometry import lay_out
from .lettering import Line, Typesetter
from .painting import paint_signs
from .scripts import needing_shaping
from .stencils import Stencils
from .texts import BUILT_IN_WORDS, Texts, read_words

HEIGHTS, WIDTHS = range(8, 513), range(8, 8193)
PIXELS_AT_ONCE = 128 * 32 * 100  # a larger batch is made in pieces, which stay in the CPU's cache
NARROWEST_SYMBOL = 4  # pixels; limits the length of lines joined from several words
ATTEMPTS = 1000


class SyntheticWords:
    """An endless source of pictures of words, as a camera sees them on signs.

    `fonts` is a font file, a folder of them or a list of either; the default is Pillow's own font. `words`
    is a UTF-8 file or a list, a word a line with an optional tab and count; the default is a short English
    list. The words come in varied case, among numbers and random codes, unless `verbatim` is set.
    Labels hold only `charset`'s symbols, at most `max_length` of them. A charset without capitals
    gets pictures in every case and labels in lower case.
    """

    def __init__(
        self,
        charset: str | Sequence[str] = PRINTABLE,
        *,
        fonts: StrPath | Iterable[StrPath] | None = None,
        words: StrPath | Iterable[str] | None = None,
        max_length: int = 25,
        seed: int = 0,
        verbatim: bool = False,
    ) -> None:
        self.tokenizer, self.seed = Tokenizer(charset, max_length), seed
        symbols = frozenset(self.tokenizer.charset)
        capitals = {symbol.upper() for symbol in symbols if symbol.upper().lower() == symbol}
        self.fonts = load_fonts(fonts, symbols | capitals if self.tokenizer.folds_case else symbols)
        self.font_weights = list(accumulate(font.weight for font in self.fonts))
        alphabet = frozenset().union(*(font.symbols for font in self.fonts))
        check_coverage(symbols, {self.tokenizer.normalise(symbol) for symbol in alphabet}, fonts is None)
        self.shaped = needing_shaping(alphabet)
        entries = read_words(BUILT_IN_WORDS if words is None else words)
        if words is None and not verbatim and not suits_english(alphabet):
            entries = Counter()
        self.texts = Texts(entries, alphabet, max_length, verbatim)
        if not self.texts.standalone:
            raise ValueError("the charset has only spaces and combining marks")
        if words is not None or verbatim:
            check_words(self.texts)
        self.typesetters: dict[int, Typesetter] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "typesetters": {}}  # each process opens its own fonts

    def batch(
        self, index: int, count: int, image_size: tuple[int, int] = (32, 100), channels: int = 1
    ) -> tuple[Tensor, list[str]]:
        """Batch number `index`: uint8 pixels (count, channels, height, width) and their labels.

        The result depends only on the arguments here and to the constructor.
        """
        height, width = image_size
        if height not in HEIGHTS or width not in WIDTHS:
            raise ValueError(
                f"synthetic words are {HEIGHTS[0]} to {HEIGHTS[-1]} pixels high and {WIDTHS[0]} to "
                f"{WIDTHS[-1]} wide, but got {height}x{width}"
            )
        Preprocessing((32, 100), channels)
        if count < 0:
            raise ValueError(f"count cannot be negative, but got {count}")
        size = min(max(round(1.4 * height), 32), 128)
        if size not in self.typesetters:
            self.typesetters[size] = Typesetter(size, self.shaped, " " not in self.tokenizer.ids)
        random = Random(f"{self.seed} {index}")
        numbers = np.random.default_rng(random.getrandbits(128))
        longest = min(self.tokenizer.max_length, width // NARROWEST_SYMBOL)
        pixels = torch.empty(count, channels, height, width, dtype=torch.uint8, device="cpu")
        labels: list[str] = []
        with exact_arithmetic():
            for piece in pixels.split(max(1, PIXELS_AT_ONCE // (height * width))) if count else ():
                drawn = [self.draw_line(self.typesetters[size], random, longest) for _ in range(len(piece))]
                images = depict(
                    [line for line, _ in drawn], Dice(numbers, len(piece)), (height, width), channels
                )
                piece.copy_(images.mul_(127.5).add_(128).clamp_(0, 255))
                labels += [label for _, label in drawn]
        return pixels, labels

    def draw_line(self, typesetter: Typesetter, random: Random, longest: int) -> tuple[Line, str]:
        """A random text, set in a font that has all of its symbols, and its label."""
        for _ in range(ATTEMPTS):
            text = self.texts.draw(random, longest)
            font = random.choices(self.fonts, cum_weights=self.font_weights)[0]
            if not font.symbols.issuperset(text):
                keeps_label = self.tokenizer.folds_case or not self.texts.verbatim
                if keeps_label and font.symbols.issuperset(text.upper()):
                    text = text.upper()
                elif able := [font for font in self.fonts if font.symbols.issuperset(text)]:
                    font = random.choices(able, [font.weight for font in able])[0]
            label = self.tokenizer.normalise(text)
            spelt = len(label) <= self.tokenizer.max_length and self.tokenizer.ids.keys() >= set(label)
            if spelt and (line := typesetter.set_line(font, text, random)):
                return line, label
        raise ValueError(f"no one font could draw any of {ATTEMPTS} texts, such as {text!r}")


def depict(lines: Sequence[Line], dice: Dice, image_size: tuple[int, int], channels: int) -> Tensor:
    """Flat lines of text as crops of photographs, in about [-1, 1]."""
    aspect = np.array([line.ink.shape[1] / line.ink.shape[0] for line in lines])
    layout = lay_out(dice, aspect, np.array([line.symbols for line in lines]), image_size)
    stencils = Stencils(lines, layout)
    images = paint_signs(dice, stencils, layout, channels)
    rows, chosen = dice.some(0.35)
    if chosen.count:
        images[rows] = relight(images[rows], chosen)
    rows, chosen = dice.some(0.82)
    if chosen.count:
        # Hairlines do not survive as much blur.
        severity = chosen.uniform(0, 1) ** 0.8 * np.interp(stencils.stroke[rows], [0.04, 0.12], [0.75, 1])
        # Descenders and wide spacing enlarge a word's box but not its letters.
        height = layout.pixels_high * np.minimum(0.76 * stencils.em, 1)
        pitch = layout.pixels_long * np.minimum(1 / stencils.symbols, 0.66 * stencils.em / aspect)
        images[rows] = photograph(images[rows], chosen, severity, height[rows], pitch[rows])
    return images


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """One thread and no autocast: either would change the rounding, and so the pixels."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_num_threads(threads)


def suits_english(alphabet: frozenset[str]) -> bool:
    """If not, the built-in words would crowd out another script, or the few that fit would keep recurring."""
    letters = {symbol.lower() for symbol in alphabet if symbol.isascii() and symbol.isalpha()}
    return len(letters) >= 20 and 2 * sum(map(str.isascii, alphabet)) >= len(alphabet)


def check_coverage(symbols: frozenset[str], drawable: set[str], built_in: bool) -> None:
    """Refuse fonts that miss most of the charset, and name what others miss."""
    if missing := sorted(symbols - drawable):
        problem = (
            f"{'the built-in font' if built_in else 'the fonts'} cannot draw {len(missing)} of the charset's "
            f"{len(symbols)} symbols, such as {', '.join(map(describe, missing[:5]))}"
        )
        if 2 * len(missing) > len(symbols):
            raise ValueError(
                f"{problem}; give fonts that have them, with shaping rules if their script joins"
            )
        warnings.warn(f"{problem}; no synthetic word will hold them", stacklevel=3)


def check_words(texts: Texts) -> None:
    reason = f"a symbol outside the charset or the fonts, or more than {texts.max_length} symbols"
    if not texts.words and not texts.left_out:
        raise ValueError("the word list is empty")
    if not texts.words:
        raise ValueError(f"every word in the list, such as {texts.left_out[0][:60]!r}, has {reason}")
    if texts.left_out:
        warnings.warn(
            f"left out {len(texts.left_out)} listed words, such as {texts.left_out[0][:60]!r}, "
            f"that have {reason}",
            stacklevel=3,
        )
