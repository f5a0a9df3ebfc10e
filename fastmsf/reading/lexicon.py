"""Restricting readings to a list of words."""

import os
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist
from torch import Tensor

from .._plumbing.files import StrPath, read_utf8
from ..charset import Tokenizer
from ..nn.word_order import word_lengths

if TYPE_CHECKING:
    from ..models.recogniser import Recogniser

_SHORTLIST = 24
_DISTANCES_AT_ONCE = 8_000_000
_SCORED_AT_ONCE = 256
# No other word can be likelier than one that has over half of the probability.
_DECISIVE = 0.5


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

    def choose(
        self, model: "Recogniser", cells: Tensor, texts: Sequence[str], log_probs: Tensor
    ) -> tuple[list[str], Tensor]:
        """The likeliest word for each free reading, and its log-probabilities."""
        texts, log_probs = list(texts), log_probs.clone()
        unsure = []
        for row, (text, confidence) in enumerate(zip(texts, log_probs.sum(1).exp().tolist(), strict=True)):
            if confidence > _DECISIVE and (words := self.words.get(text.lower())):
                texts[row] = text if text in words else words[0]
            else:
                unsure.append(row)
        candidates = [
            (row, spelling if spelling in self.words[key] else word, spelling)
            for row, keys in zip(unsure, self._nearest([texts[row].lower() for row in unsure]), strict=True)
            for key in keys
            for word in self.words[key]
            for spelling in self._spellings(word, like=texts[row])
        ]
        best: dict[int, float] = {}
        for start in range(0, len(candidates), _SCORED_AT_ONCE):
            rows, words_scored, spellings = zip(*candidates[start : start + _SCORED_AT_ONCE], strict=True)
            ids = model.encode(spellings, trim=True)
            nll = model.head.teach(cells[list(rows)], ids, word_lengths(ids))[1].cpu()
            totals = nll.sum((0, 2)).tolist()
            for row, word, total, steps in zip(rows, words_scored, totals, nll[0], strict=True):
                if row not in best or total < best[row]:
                    best[row], texts[row] = total, word
                    log_probs[row].zero_()[: len(steps)] = -steps
        return texts, log_probs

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
