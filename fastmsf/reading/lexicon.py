"""Restricting readings to a list of words."""

import os
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from .._plumbing.files import StrPath, read_utf8
from ..charset import Tokenizer

_SHORTLIST = 24
_DISTANCES_AT_ONCE = 8_000_000


class Lexicon:
    """The model chooses among the words nearest to its free reading. Case need not match."""

    def __init__(self, words: Iterable[str], tokenizer: Tokenizer, allowlist: str | None) -> None:
        self.tokenizer = tokenizer
        self.symbols = set(
            tokenizer.charset if allowlist is None else tokenizer.normalise("".join(allowlist))
        )
        self.words: dict[str, list[str]] = {}  # by their lower case
        unspellable = []
        for word in dict.fromkeys(filter(None, words)):
            if self._can_spell(word) or self._spellings(word):
                self.words.setdefault(unicodedata.normalize("NFC", word.lower()), []).append(word)
            else:
                unspellable.append(word)
        self.keys = list(self.words)
        if unspellable:
            problem = (
                f"{len(unspellable):,} of the lexicon's words, such as {unspellable[0][:60]!r}, "
                "are too long or have a symbol outside the charset or the allowlist"
            )
            if not self.keys:
                raise ValueError(f"all {problem}")
            warnings.warn(f"{problem}, and can never be read", stacklevel=2)
        if not self.keys:
            raise ValueError("the lexicon is empty")

    def listed(self, text: str) -> str | None:
        """The text as the list spells it, if it is there."""
        words = self.words.get(text.lower())
        return None if not words else text if text in words else words[0]

    def candidates(self, texts: Sequence[str]) -> Iterator[list[tuple[str, str]]]:
        """For each free reading, the nearest words, each with a way that the model could spell it."""
        for text, keys in zip(texts, self._nearest([text.lower() for text in texts]), strict=True):
            yield [
                (spelling if spelling in self.words[key] else word, spelling)
                for key in keys
                for word in self.words[key]
                for spelling in self._spellings(word, like=text)
            ]

    def _nearest(self, texts: list[str]) -> Iterable[list[str]]:
        count, at_once = min(_SHORTLIST, len(self.keys)), max(_DISTANCES_AT_ONCE // len(self.keys), 1)
        for start in range(0, len(texts), at_once):
            for distances in cdist(texts[start : start + at_once], self.keys, scorer=Levenshtein.distance):
                near = np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])
                yield [self.keys[index] for index in near[distances[near].argsort(kind="stable")[:count]]]

    def _spellings(self, word: str, like: str | None = None) -> list[str]:
        """The ways that the model could spell `word`: as typed, and in the case of the reading `like`."""
        cases = [word.lower(), word.upper(), word.capitalize()]
        if like is not None and self._can_spell(word):
            cases = [
                word.upper() if like.isupper() else word.lower() if like.islower() else word.capitalize()
            ]
        return list(
            dict.fromkeys(self.tokenizer.normalise(form) for form in [word, *cases] if self._can_spell(form))
        )

    def _can_spell(self, word: str) -> bool:
        spelling = self.tokenizer.normalise(word)
        return len(spelling) <= self.tokenizer.max_length and self.symbols.issuperset(spelling)


def prepared_lexicon(source: StrPath | Iterable[str], tokenizer: Tokenizer, allowlist: str | None) -> Lexicon:
    """The lexicon of these words, or of a UTF-8 file with a word a line."""
    if isinstance(source, str | os.PathLike):
        source = map(str.strip, read_utf8(source, "lexicon").splitlines())
    return _prepared(tuple(source), tokenizer, allowlist and "".join(allowlist))


# A service passes the same long list with every crop.
_prepared = lru_cache(maxsize=4)(Lexicon)
