"""Charsets, and the tokenizer that turns labels into class ids and back."""

import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile

from ._plumbing.files import read_utf8

ALPHANUMERIC = string.digits + string.ascii_lowercase
CASED = ALPHANUMERIC + string.ascii_uppercase
PRINTABLE = CASED + string.punctuation
# Left out are the five that NFKC spells as two characters, since they look just like those: Ĳ ĳ Ŀ ŀ ŉ.
_ACCENTED = "".join(s for s in map(chr, range(0xC0, 0x180)) if s.isalpha() and s not in "ĲĳĿŀŉ") + "ȘșȚț"
LATIN = PRINTABLE + " " + _ACCENTED + "ªºµ€£¥¢₹₽₩₺¡¿«»‹›‘’“”„–—…•·°§¶©®™±×÷¹²³¼½¾"
"""The space, printable ASCII, the letters of Latin-1 and Latin Extended-A, and common signs."""
NAMED = {"36": ALPHANUMERIC, "62": CASED, "94": PRINTABLE, "latin": LATIN}

MAX_LENGTH = 1_000
MAX_SYMBOLS = 100_000

END = 0
"""The id that ends a word. It also starts the decoder, pads labels and is the CTC blank."""


class Tokenizer:
    """Maps each symbol (one code point, in NFC) of `charset` to an id from 1.

    `charset` is a name in `NAMED`, or the symbols themselves; a list is never taken for a name.
    A charset without capitals folds case. Any other symbol outside it is an error.
    """

    def __init__(self, charset: str | Sequence[str], max_length: int) -> None:
        if not isinstance(max_length, int) or not 1 <= max_length <= MAX_LENGTH:
            raise ValueError(f"max_length must be from 1 to {MAX_LENGTH}, but got {max_length!r}")
        if isinstance(charset, str):
            charset = NAMED.get(charset, charset)
        elif not isinstance(charset, Sequence):
            raise TypeError(
                f"a charset is a str, such as {str(charset)[:40]!r}, not {type(charset).__name__}"
            )
        if len(charset) > MAX_SYMBOLS:
            raise ValueError(f"the charset has {len(charset):,} symbols, over the limit of {MAX_SYMBOLS:,}")
        symbols = [unicodedata.normalize("NFC", symbol) for symbol in charset]
        if not symbols:
            raise ValueError("the charset is empty")
        if long := [given for given in charset if len(given) != 1]:
            raise ValueError(f"each symbol of a charset is one character, but got {long[0]!r}")
        if repeated := [symbol for symbol, count in Counter(charset).items() if count > 1]:
            raise ValueError(f"the charset repeats {describe(repeated[0])}")
        # NFC spells a few letters (Bengali and Devanagari nukta forms) as two code points.
        self.charset = "".join(dict.fromkeys("".join(symbols)))
        self.max_length = max_length
        self.folds_case = self.charset == self.charset.lower()
        self.ids = {symbol: index for index, symbol in enumerate(self.charset, start=1)}

    @property
    def classes(self) -> int:
        """The number of symbols, plus one for `END`."""
        return len(self.charset) + 1

    def normalise(self, label: str) -> str:
        """The label as the model would spell it."""
        return unicodedata.normalize("NFC", label.lower() if self.folds_case else label)

    def encode(self, label: str) -> list[int]:
        """The label's ids, without `END`. Raises ValueError if the model cannot spell it."""
        if not isinstance(label, str):
            raise TypeError(f"a label must be a str, but got {type(label).__name__} {label!r}")
        text = self.normalise(label)
        if len(text) > self.max_length:
            shown = label if len(label) <= 60 else label[:60] + "..."
            raise ValueError(f"label {shown!r} has {len(text)} symbols, but max_length is {self.max_length}")
        try:
            return [self.ids[symbol] for symbol in text]
        except KeyError as error:
            raise ValueError(
                f"label {label!r} has {describe(error.args[0])}, which is not in the charset"
            ) from None

    def decode(self, ids: Iterable[int]) -> str:
        """The text of the ids before the first `END`."""
        return "".join([self.charset[index - 1] for index in takewhile(bool, ids)])


def named_charset(name: str) -> str:
    """The symbols that a command's `--charset` means: a name, a UTF-8 `.txt` file, or the text itself."""
    if not name.lower().endswith(".txt"):
        return NAMED.get(name, name)
    return read_utf8(name, "charset file").replace("\n", "")


def describe(symbol: str) -> str:
    """A symbol with its code point, since many are invisible or look alike."""
    return f"{symbol!r} (U+{ord(symbol):04X})"
