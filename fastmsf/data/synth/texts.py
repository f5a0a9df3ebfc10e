"""What the signs say: listed words, names made from them, numbers and random codes."""

import os
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path
from random import Random

from fontTools.unicodedata import script

from ..._plumbing.files import StrPath, read_utf8
from .scripts import is_attached, takes_marks

BUILT_IN_WORDS = Path(__file__).with_name("words.txt")

# In these patterns 9 is a digit, 1 a digit but not zero, A a capital and W a word. Repeats add weight.
NUMBERS = """
    9 9 9 9 9 9 19 19 19 19 19 19 99 10 10 199 199 199 199 999 109 190 100 1999 1999 9999 1000 2099 2009 2019
    99999 199999 9999999 99999999 19% 10% $1 $19 $1.99 $19.99 $199 1.99 19.99 1.9 1,999 19,000 1:99 19:99 1am
    1pm 19th 1st 999-9999 999-999-9999 (999) #19 #99-99 19/99 1-19 19A A A1 A19 AA99 A199 1A 19m 199g +19 No.1
    99.99.99
"""
PUNCTUATED = """
    W. W. W. W. W. W. W, W, W, W, W! W! W! W's W's W's W's W? W: W: W; W... W!! W- -W W-W W-W W/W W&W W.W "W
    "W W" "W" W." (W W) (W) 'W' W' W* #W @W .W W.com W.com www.W.com www.W.com www.WW.com www.W.W W.co.uk
    W@W.com W_W W+ [W] W19
"""
NUMBER_PATTERNS, WORD_PATTERNS = NUMBERS.split(), PUNCTUATED.split()
CODE_LENGTHS = (1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 6, 7, 8, 10)


def read_words(given: StrPath | Iterable[str]) -> Counter[str]:
    """Entries and their weights from a file or from lines, each `text` or `text<TAB>count`."""
    if isinstance(given, str | os.PathLike):
        given = read_utf8(given, "word list").splitlines()
    weights: Counter[str] = Counter()
    for number, row in enumerate(given, start=1):
        if not isinstance(row, str):
            raise TypeError(f"word {number} must be a str, but got {type(row).__name__} {row!r}")
        text, _, count = unicodedata.normalize("NFC", row).strip().partition("\t")
        if count and not re.fullmatch(r"\s*[0-9]{1,18}", count):
            raise ValueError(f"line {number} of the word list has {count[:40]!r} after a tab, not a count")
        if text:
            weights[" ".join(text.split())] += int(count or 1)
    return +weights


def suits_english(alphabet: frozenset[str]) -> bool:
    """If not, the built-in words would crowd out another script, or the few that fit would keep recurring."""
    letters = [symbol for symbol in alphabet if symbol.isalpha()]
    plain = {symbol.lower() for symbol in letters if symbol.isascii()}
    return len(plain) >= 20 and 2 * sum(script(symbol) == "Latn" for symbol in letters) >= len(letters)


class Texts:
    """Draws random texts of at most `max_length` of the `alphabet`'s symbols."""

    def __init__(
        self,
        entries: Counter[str],
        alphabet: frozenset[str],
        max_length: int,
        verbatim: bool,
        has_capitals: bool,
    ) -> None:
        self.has_capitals, self.gap = has_capitals, " " if " " in alphabet else ""
        self.alphabet, self.max_length, self.verbatim = alphabet, max_length, verbatim
        weights: Counter[str] = Counter()
        self.left_out: list[str] = []
        for entry, weight in entries.items():
            whole = verbatim or self.spelling(entry)
            for word in [entry] if whole else entry.split():
                if spelt := self.spelling(word):
                    weights[spelt] += weight
                else:
                    self.left_out.append(word)
        self.words, self.cumulative_weights = list(weights), list(accumulate(weights.values()))
        self.accented = [word for word in weights if not word.isascii()]
        self.accented_weights = list(accumulate(weights[word] for word in self.accented))
        self.standalone = sorted(
            symbol for symbol in alphabet if not (symbol.isspace() or is_attached(symbol))
        )
        self.marks: dict[str, list[str]] = {}
        for mark in sorted(symbol for symbol in alphabet if unicodedata.category(symbol).startswith("M")):
            self.marks.setdefault(script(mark), []).append(mark)
        # Random text in any script gives every symbol practice; plates and codes use the narrower pools.
        letters = [symbol for symbol in self.standalone if symbol.isalpha() and not symbol.islower()]
        digits = [symbol for symbol in self.standalone if symbol.isdigit()]
        small = [symbol for symbol in self.standalone if symbol.islower()]
        pools = (self.standalone, self.standalone, letters, letters, letters + digits * 2, small)
        self.pools = [pool for pool in pools if pool]
        if suits_english(alphabet):  # accents and rare signs would crowd the plain letters out of codes
            self.pools = [[symbol for symbol in pool if symbol.isascii()] or pool for pool in self.pools] * 2
            self.pools.append(self.standalone)
        signs = [symbol for symbol in self.standalone if not symbol.isalpha()]
        self.signs = signs + 3 * [sign for sign in signs if sign in string.punctuation] or self.standalone
        self.accents = [symbol for symbol in small if not symbol.isascii() and script(symbol) == "Latn"]
        # A large alphabet needs more random text, since a word list leaves most of it rare.
        self.code_share = 1.0 if not self.words else 0.07 if len(alphabet) < 500 else 0.3

    def fits(self, text: str) -> bool:
        return 0 < len(text) <= self.max_length and self.alphabet.issuperset(text)

    def spelling(self, word: str) -> str | None:
        """The word in a case that the alphabet has."""
        return word if self.fits(word) else next(filter(self.fits, (word.upper(), word.lower())), None)

    def fitted(self, text: str, random: Random) -> str:
        """The text in a case that the alphabet has, or else a term."""
        return self.spelling(text.replace(" ", self.gap)) or self.term(random)

    def join(self, part: Callable[[Random], str], random: Random, length: int) -> str:
        """Parts in a line, as near to `length` symbols as a few tries come."""
        text, misses = "", 0
        while not text or (misses < 3 and len(text) < length - 1):
            longer = text + self.gap + part(random) if text else part(random)
            if len(longer) <= min(length + 2, self.max_length) or (not text and misses >= 3):
                text = longer
            else:
                misses += 1
        return text

    def phrase(self, random: Random, length: int) -> str:
        """Terms as a sign has them: mostly in one case."""
        case = random.choice(
            (str.upper, str.upper, str.upper, str.capitalize, str.capitalize, str.lower, str)
        )

        def part(random: Random) -> str:
            term = "&" if random.random() < 0.02 else self.term(random)
            return self.fitted(case(term), random)

        return self.join(part, random, length)

    def term(self, random: Random) -> str:
        kind = random.random()
        if kind < 0.095:
            text = self.fill(random.choice(NUMBER_PATTERNS), random)
        elif random.random() < self.code_share:
            text = self.code(random)
        else:
            if kind < 0.195:
                text = self.name(random)
            elif kind < 0.28:
                text = self.fill(random.choice(WORD_PATTERNS), random)
            else:
                text = self.word(random)
            case = random.random()
            if text.startswith("www.") and case > 0.2:
                text = text.lower()
            elif case < 0.52:
                text = text.upper()
            elif case < 0.8:
                text = text[0].upper() + text[1:]
            elif case < 0.9:
                text = text.lower()
        return self.spelling(text) or self.word(random)

    def word(self, random: Random) -> str:
        if not self.words:
            return self.code(random)
        return random.choices(self.words, cum_weights=self.cumulative_weights)[0]

    def accented_word(self, random: Random) -> str:
        """A listed word with an accent, or any word with one put in, so that rare ones get practice too."""
        if self.accents and not self.marks and random.random() < 0.3:
            word, letter = self.word(random), random.choice(self.accents)
            plain = unicodedata.normalize("NFD", letter)[0]
            at = word.index(plain) if plain in word else random.randrange(len(word))
            return word[:at] + letter + word[at + 1 :]
        if not self.accented:
            return self.word(random)
        return random.choices(self.accented, cum_weights=self.accented_weights)[0]

    def name(self, random: Random) -> str:
        """A brand, a foreign word or a cut-off one: plausible letters that no dictionary predicts."""
        first, second, kind = self.word(random), self.word(random), random.random()
        if self.marks or " " in first + second:  # a cut could strand a mark or a space
            return first
        if kind < 0.25 and len(first + second) < 13:
            return first + (second.capitalize() if kind < 0.07 else second.lower())
        if kind < 0.45 and first.isascii():
            consonants, vowels = "bbccddffgghhjkkllmmnnppqrrssttvwxyzz", "aaaeeiioouuy"
            letters = [random.choice(pool) for _ in range(4) for pool in (consonants, vowels)]
            return "".join(letters[random.random() < 0.2 : random.randint(3, 8)])
        return first[: random.randint(1, 5)] + second[-random.randint(1, 5) :].lower()

    def code(self, random: Random) -> str:
        symbols = random.choices(random.choice(self.pools), k=random.choice(CODE_LENGTHS))
        if self.marks:
            symbols = [symbol + self.mark_for(symbol, random) for symbol in symbols]
        return "".join(symbols)[: self.max_length]

    def mark_for(self, symbol: str, random: Random) -> str:
        marks = self.marks.get(script(symbol)) or self.marks.get("Zinh")
        return random.choice(marks) if marks and takes_marks(symbol) and random.random() < 0.3 else ""

    def fill(self, pattern: str, random: Random) -> str:
        pools = {"9": string.digits, "1": "1112233456789", "A": string.ascii_uppercase}
        return "".join(
            self.word(random) if part == "W" else random.choice(pools[part]) if part in pools else part
            for part in pattern
        )
