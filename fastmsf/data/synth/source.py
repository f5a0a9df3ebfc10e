"""`SyntheticWords`: texts, fonts, poses, paint and camera, put together."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._plumbing.files import StrPath
from ...charset import LATIN, PRINTABLE, Tokenizer, describe
from ...images.preprocessing import Preprocessing, check_channels
from ..effects import Dice, photograph, relight, veil
from .fonts import load_fonts
from .geometry import lay_out
from .kinds import WORD_ROOM, Lettered, Room, Signwriter, checked_shares
from .lettering import Typesetter
from .painting import paint_signs
from .scripts import needing_shaping
from .stencils import Stencils
from .texts import BUILT_IN_WORDS, Texts, read_words, suits_english

HEIGHTS, WIDTHS = range(8, 513), range(8, 8193)
PIXELS_AT_ONCE = 128 * 32 * 100  # a larger batch is made in pieces, which stay in the CPU's cache
ATTEMPTS = 1000
# From the narrowest width. What these teach carries over to wider lines still.
WIDTH_SHARES = (0.72, 0.095, 0.07, 0.05, 0.035, 0.02, 0.008, 0.002)
LINE_ROOM_A_SYMBOL = 12  # pixels at a height of 32
# How much of a sign's paintwork each kind of crop gets; the others get all of it.
ORNATE = {"print": 0.0, "dots": 0.2, "segments": 0.3, "plate": 0.4, "rows": 0.5, "column": 0.7}


class SyntheticWords:
    """An endless source of pictures of words and lines, as a camera or a scanner sees them.

    `fonts` is a font file, a folder of them or a list of either; the default is Pillow's own font. `words`
    is a UTF-8 file or a list, a word a line with an optional tab and count; the default is a short English
    list. The words come in varied case, among numbers and random codes, unless `verbatim` is set.
    Labels hold only `charset`'s symbols, at most `max_length` of them. A charset without capitals
    gets pictures in every case and labels in lower case. `kinds` changes the shares of the kinds of crop in
    `kinds.SHARES`, which leave out blank crops, two rows and letters in a column.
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
        kinds: Mapping[str, float] | None = None,
    ) -> None:
        self.shares = checked_shares(kinds or {})
        self.tokenizer, self.seed = Tokenizer(charset, max_length), seed
        symbols = frozenset(self.tokenizer.charset)
        capitals = {symbol.upper() for symbol in symbols if symbol.upper().lower() == symbol}
        self.fonts = load_fonts(fonts, symbols | capitals if self.tokenizer.folds_case else symbols)
        alphabet = frozenset().union(*(font.symbols for font in self.fonts))
        check_coverage(symbols, {self.tokenizer.normalise(symbol) for symbol in alphabet}, fonts is None)
        self.shaped = needing_shaping(alphabet)
        entries = read_words(BUILT_IN_WORDS if words is None else words)
        if words is None and not verbatim and not suits_english(alphabet):
            entries = Counter()
        self.texts = Texts(entries, alphabet, max_length, verbatim, not self.tokenizer.folds_case)
        if not self.texts.standalone:
            raise ValueError("the charset has only spaces and combining marks")
        if words is not None or verbatim:
            check_words(self.texts)
        self.writers: dict[int, Signwriter] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "writers": {}}  # each process opens its own fonts

    def batch(
        self,
        index: int,
        count: int,
        image_size: tuple[int, int] = (32, 100),
        channels: int = 1,
        any_width: bool = False,
    ) -> tuple[Tensor, list[str]]:
        """Batch number `index`: uint8 pixels (count, channels, height, width) and their labels.

        With `any_width`, each text is about as long as a crop of these proportions would hold. Without
        it, texts of all lengths are stretched to the size, as a fixed-size model sees them.

        The result depends only on the arguments here and to the constructor.
        """
        height, width = image_size
        if height not in HEIGHTS or width not in WIDTHS:
            raise ValueError(
                f"synthetic words are {HEIGHTS[0]} to {HEIGHTS[-1]} pixels high and {WIDTHS[0]} to "
                f"{WIDTHS[-1]} wide, but got {height}x{width}"
            )
        check_channels(channels)
        if count < 0:
            raise ValueError(f"count cannot be negative, but got {count}")
        size = min(max(round(1.4 * height), 32), 128)
        if size not in self.writers:
            typesetter = Typesetter(size, self.shaped, " " not in self.tokenizer.ids)
            self.writers[size] = Signwriter(self.texts, self.fonts, typesetter, self.shares)
        writer, room = (
            self.writers[size],
            Room(32 * width / (height if any_width else max(height, 32)), any_width),
        )
        weights = writer.weights(room)
        random = Random(f"{self.seed} {index}")
        numbers = np.random.default_rng(random.getrandbits(128))
        pixels = torch.empty(count, channels, height, width, dtype=torch.uint8, device="cpu")
        labels: list[str] = []
        with exact_arithmetic():
            for piece in pixels.split(max(1, PIXELS_AT_ONCE // (height * width))) if count else ():
                drawn = [self.draw(writer, random, room, weights) for _ in range(len(piece))]
                images = depict(drawn, Dice(numbers, len(piece)), (height, width), channels, room)
                piece.copy_(images.mul_(127.5).add_(128).clamp_(0, 255))
                labels += [crop.text for crop in drawn]
        return pixels, labels

    def width_shares(self, preprocessing: Preprocessing) -> dict[int, float]:
        """The share of training batches to draw at each width. Words need the most practice."""
        longest = LINE_ROOM_A_SYMBOL * self.tokenizer.max_length * preprocessing.height / 32
        pairs = zip(preprocessing.widths, WIDTH_SHARES, strict=False)
        shares = {width: share for width, share in pairs if width <= max(longest, preprocessing.widths[0])}
        return {width: share / sum(shares.values()) for width, share in shares.items()}

    def draw(self, writer: Signwriter, random: Random, room: Room, weights: Sequence[float]) -> Lettered:
        """Random lettering, whose text is its label."""
        for _ in range(ATTEMPTS):
            crop, text = writer.letter(random, room, weights)
            label = self.tokenizer.normalise(text)
            if crop and len(label) <= self.tokenizer.max_length and self.tokenizer.ids.keys() >= set(label):
                return crop._replace(text=label)
        raise ValueError(f"no one font could draw any of {ATTEMPTS} texts, such as {text!r}")


def depict(
    crops: Sequence[Lettered], dice: Dice, image_size: tuple[int, int], channels: int, room: Room
) -> Tensor:
    """Flat lines of text as crops of photographs and scans, in about [-1, 1]."""
    lines = [crop.line for crop in crops]
    aspect = np.array([line.ink.shape[1] / line.ink.shape[0] for line in lines])
    ornate = np.array([ORNATE.get(crop.kind, 1.0) for crop in crops])
    # A word may fill a quarter of its crop's height. A wide crop is wide because its text does not rise so.
    rise = np.where(ornate < 1, 0.4, 1.0 if room.width > WORD_ROOM else 2.4)
    filled = np.array([crop.filled for crop in crops])
    framed = np.array([crop.kind == "plate" for crop in crops])
    layout = lay_out(
        dice, aspect, np.array([line.symbols for line in lines]), image_size, rise, framed, filled
    )
    stencils = Stencils(lines, layout)
    images = paint_signs(dice, stencils, layout, channels, ornate)
    rows, chosen = dice.some(np.where(ornate > 0, 0.35, 0.15))
    if chosen.count:
        images[rows] = relight(images[rows], chosen)
    rows, chosen = dice.some(np.where(ornate > 0, 0.82, 0.7))
    if chosen.count:
        # Hairlines do not survive as much blur.
        severity = chosen.uniform(0, 1) ** 0.8 * np.interp(stencils.stroke[rows], [0.04, 0.12], [0.75, 1])
        severity *= np.where(ornate[rows] > 0, 1, 0.8)
        # Descenders and wide spacing enlarge a word's box but not its letters.
        height = layout.pixels_high * np.minimum(0.76 * stencils.em, 1)
        pitch = layout.pixels_long * np.minimum(1 / stencils.symbols, 0.66 * stencils.em / aspect)
        images[rows] = photograph(images[rows], chosen, severity, height[rows], pitch[rows], glaring=True)
    rows, chosen = dice.some(np.array([0.4 if crop.kind == "segments" else 0.07 for crop in crops]))
    if chosen.count:
        images[rows] = veil(images[rows], chosen)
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


def check_coverage(symbols: frozenset[str], drawable: set[str], built_in: bool) -> None:
    """Refuse fonts that miss most of the charset, and name what others miss."""
    if missing := sorted(symbols - drawable):
        problem = (
            f"{'the built-in font' if built_in else 'the fonts'} cannot draw {len(missing)} of the charset's "
            f"{len(symbols)} symbols, such as {', '.join(map(describe, missing[:5]))}"
        )
        # A font without accents and rare signs still teaches a Latin model most of what it reads.
        needed = {symbol for symbol in symbols if symbol.isascii() or symbol not in LATIN} or symbols
        if 2 * len(needed - drawable) > len(needed):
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
