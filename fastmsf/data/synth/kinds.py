"""The kinds of crop that are drawn, each as a text and its flat lettering."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from random import Random
from typing import NamedTuple

import numpy as np

from . import arrangements, displays
from .documents import Documents
from .fonts import Font
from .lettering import Line, Typesetter
from .texts import Texts

# Each kind's share of the crops: (of words, of lines three times as wide and more).
SHARES = {
    "sign": (0.79, 0.22),
    "print": (0.135, 0.72),
    "plate": (0.045, 0.0),
    "segments": (0.017, 0.02),
    "dots": (0.013, 0.04),
    "blank": (0.0, 0.0),
    "rows": (0.0, 0.0),
    "column": (0.0, 0.0),
}
UNITS = ("kWh", "kWh", "kW h", "kg", "V", "m3", "°C", "A")
WORD_ROOM = 120  # the widest crop of a word, in pixels at a height of 32
_NARROWEST_SYMBOL, _WIDEST_SYMBOL = 4.5, 24  # likewise


class Lettered(NamedTuple):
    line: Line
    text: str
    kind: str = "sign"
    filled: float = 1.0  # the share of the crop's width that is not blank ground


class Room(NamedTuple):
    """The crop to be filled."""

    width: float  # in pixels at a height of 32
    proportionate: bool  # its width follows its text; otherwise any text is stretched to it


def checked_shares(changes: Mapping[str, float]) -> dict[str, tuple[float, float]]:
    """`SHARES`, with the share among words changed for some kinds; the share among lines follows it."""
    shares = dict(SHARES)
    for kind, share in changes.items():
        if kind not in SHARES:
            raise ValueError(f"a kind of synthetic crop is one of {', '.join(SHARES)}, but got {kind!r}")
        if not isinstance(share, int | float) or not 0 <= share < math.inf:
            raise ValueError(f"the share of the kind {kind} must be zero or more, but got {share!r}")
        words, lines = SHARES[kind]
        shares[kind] = (share, share * lines / words if words else share * (kind == "blank"))
    if not any(words for words, _ in shares.values()):
        raise ValueError("every kind of synthetic crop has a share of zero")
    return shares


class Signwriter:
    """Chooses a kind, a text and a font, and letters the text. A kind gives None where it cannot."""

    def __init__(
        self,
        texts: Texts,
        fonts: Sequence[Font],
        typesetter: Typesetter,
        shares: Mapping[str, tuple[float, float]],
    ) -> None:
        self.texts, self.fonts, self.typesetter, self.shares = texts, fonts, typesetter, shares
        self.documents = Documents(texts)
        self.sign_weights = list(accumulate(font.weight for font in fonts))
        self.print_weights = list(accumulate(font.print_weight for font in fonts))
        self.kinds: dict[str, Callable[[Random, int], tuple[Line | None, str]]] = {
            "sign": self.sign,
            "print": self.printed,
            "plate": self.plate,
            "segments": self.segments,
            "dots": self.dots,
            "blank": self.blank,
            "rows": self.rows,
            "column": self.column,
        }

    def weights(self, room: Room) -> list[float]:
        """The cumulative shares of `kinds` in this room."""
        lines = min(max(math.log(room.width / 100, 3), 0), 1) ** 0.6 if room.width > WORD_ROOM else 0
        # The tiny share keeps a kind that was asked for alone, where lines have none of it.
        return list(
            accumulate((1 - lines) * few + (lines * many or 1e-9 * few) for few, many in self.shares.values())
        )

    def letter(self, random: Random, room: Room, weights: Sequence[float]) -> tuple[Lettered | None, str]:
        """A crop's lettering, or None if this try failed; and the text that was tried."""
        kind = random.choices(list(self.shares), cum_weights=weights)[0]
        if self.texts.verbatim and kind != "blank":
            kind, text = "print" if kind == "print" else "sign", self.texts.word(random)
            line, text = self.set(text, random, kind == "print")
        else:
            line, text = self.kinds[kind](random, self.length(random, room, kind))
        if line is None:
            return None, text
        filled = 1.0
        if room.proportionate and room.width > WORD_ROOM:
            filled = min(line.symbols * _WIDEST_SYMBOL * random.uniform(0.6, 1.3) / room.width, 1)
        elif kind in ("print", "segments") and random.random() < 0.08:
            filled = random.uniform(min(line.symbols / 10, 1), 1)
        return Lettered(line, text, kind, filled), text

    def length(self, random: Random, room: Room, kind: str) -> int:
        """How many symbols a line should have. For a sign, 0 asks for one term."""
        most = max(min(round(room.width / _NARROWEST_SYMBOL), self.texts.max_length), 1)
        if room.width <= WORD_ROOM:
            if kind == "sign" and (" " not in self.texts.alphabet or random.random() > 0.14):
                return 0
            return min(round(random.triangular(0.5, 19, 9 if kind == "sign" else 7)), most)
        if not room.proportionate or random.random() < 0.05:
            return random.randint(1, most)
        return max(min(round(room.width / random.lognormvariate(math.log(11.5), 0.24)), most), 1)

    def font(self, text: str, random: Random, printed: bool) -> tuple[Font, str]:
        """A font that has all of the text's symbols if any does, and the text in a case that it has."""
        weights = self.print_weights if printed else self.sign_weights
        for font in random.choices(self.fonts, cum_weights=weights, k=6):
            if font.symbols.issuperset(text):
                return font, text
            if not printed and not self.texts.verbatim and font.symbols.issuperset(text.upper()):
                return font, text.upper()
        able = [font for font in self.fonts if font.symbols.issuperset(text)]
        if not able and not self.texts.has_capitals:
            able, text = [font for font in self.fonts if font.symbols.issuperset(text.upper())], text.upper()
        return (random.choice(able) if able else font), text

    def set(self, text: str, random: Random, printed: bool = False) -> tuple[Line | None, str]:
        font, text = self.font(text, random, printed)
        return self.typesetter.set_line(font, text, random, printed), text

    def sign(self, random: Random, length: int) -> tuple[Line | None, str]:
        return self.set(self.texts.phrase(random, length) if length else self.texts.term(random), random)

    def printed(self, random: Random, length: int) -> tuple[Line | None, str]:
        return self.set(self.documents.line(random, length), random, printed=True)

    def plate(self, random: Random, _: int) -> tuple[Line | None, str]:
        number, text = self.set(self.documents.plate(random), random, random.random() < 0.3)
        small = [self.sign(random, random.randint(5, 16))[0] for _ in range(random.choice((0, 1, 2, 2, 2)))]
        return number and arrangements.plate(number, [line for line in small if line], random), text

    def segments(self, random: Random, length: int) -> tuple[Line | None, str]:
        text = self.documents.reading(random)
        if length > 24:  # no display is so long
            return None, text
        line = displays.segment_line(text, random)
        unit = self.set(random.choice(UNITS), random, printed=True)[0] if random.random() < 0.3 else None
        return arrangements.with_unit(line, unit, random) if unit else line, text

    def dots(self, random: Random, length: int) -> tuple[Line | None, str]:
        text = self.documents.stamp(random, length)
        if random.random() < 0.5 and displays.DOTS.keys() >= set(text):
            return displays.matrix_line(text, random), text
        if random.random() < 0.4:
            text = self.documents.line(random, length)
        font, text = self.font(text, random, printed=True)
        em = random.randint(11, 16)
        line = self.typesetter.coarse(em).set_line(font, text, random, printed=True)
        return line and displays.dotted((line.ink > 127).astype(np.uint8), line.symbols, em, random), text

    def blank(self, random: Random, length: int) -> tuple[Line | None, str]:
        symbols = length or random.randint(1, 8)
        return Line(np.zeros((16, 10 * symbols), np.uint8), symbols, 0.12, 1.2), ""

    def rows(self, random: Random, _: int) -> tuple[Line | None, str]:
        if is_plate := random.random() < 0.6:
            text = "".join(filter(str.isalnum, self.documents.plate(random)))
            cut = len(text) // 2
        else:
            first = self.texts.term(random)
            text, cut = first + self.texts.term(random), len(first)
        font, text = self.font(text, random, random.random() < 0.3)
        upper, lower = (self.typesetter.set_line(font, part, random) for part in (text[:cut], text[cut:]))
        label = text if is_plate else text[:cut] + self.texts.gap + text[cut:]
        return upper and lower and arrangements.two_rows(upper, lower, random), label

    def column(self, random: Random, _: int) -> tuple[Line | None, str]:
        font, text = self.font(self.texts.term(random).upper(), random, random.random() < 0.3)
        letters = [line for symbol in text if (line := self.typesetter.set_line(font, symbol, random))]
        return arrangements.column(letters, random) if 2 < len(text) == len(letters) < 11 else None, text
