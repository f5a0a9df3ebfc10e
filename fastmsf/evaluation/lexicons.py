"""Which words each sample may be read as, for the papers' "50", "1k" and "Full" columns."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import NamedTuple

from .._plumbing.files import StrPath
from ..data.dataset import WordDataset, WordSet
from ..data.formats.image_paths import image_in
from ..data.formats.label_files import read_rows
from ..data.formats.layout import Layout, open_text
from .protocols import Protocol


class WordList(NamedTuple):
    """`words` is for the model to choose from, and `truths` is the same words as the protocol spells them."""

    words: tuple[str, ...]
    truths: frozenset[str]

    @classmethod
    def of(cls, words: Iterable[str], protocol: Protocol, charset: str) -> "WordList":
        truths = {word: truth for word in words if (truth := protocol.normalise(word))}
        if not truths:
            raise ValueError(f"the lexicon has no word that protocol {protocol.name} can spell")
        # A model without punctuation must still be able to choose "don't", as "dont".
        symbols = set(charset.lower())
        spellable = (word if symbols.issuperset(word.lower()) else truth for word, truth in truths.items())
        return cls(tuple(spellable), frozenset(truths.values()))


class Lexicons:
    """`source` is "full" (every label of the sample's set), words, a file with a word a line, or a file with
    a list for each image (`path<TAB>WORD,WORD,...`).
    """

    def __init__(self, source: StrPath | Iterable[str], dataset: WordDataset) -> None:
        self._dataset = dataset
        self._words: list[str] | None = None
        self._lists: dict[tuple[str, ...], str] = {}
        if not isinstance(source, str | os.PathLike):
            self._words = list(source)
        elif source not in ("full", "Full"):
            with open_text(Path(source), dataset.encoding) as stream:
                self._words = [word for line in stream if (word := line.strip())]
            if self._words and image_in(self._words[0]):
                if len(dataset.sets) > 1:  # each set may well have its own images/1.jpg
                    raise ValueError(f"{source} has a list for each image of one set; score that set alone")
                rows = read_rows(Path(source), Layout(encoding=dataset.encoding))
                self._lists = {PurePath(name.replace("\\", "/")).parts: words for name, words in rows}

    def for_set(self, part: WordSet, protocol: Protocol, charset: str) -> Callable[[int], WordList]:
        """A function from a sample's index to its words."""
        if self._lists:
            return lambda index: WordList.of(self._own_words(self._dataset.name(index)), protocol, charset)
        words = self._dataset.labels(part.indices) if self._words is None else self._words
        shared = WordList.of(words, protocol, charset)
        return lambda index: shared

    def _own_words(self, name: str) -> list[str]:
        parts = PurePath(name).parts
        for start in range(len(parts)):
            if words := self._lists.get(parts[start:]):
                return [word.strip() for word in words.split(",")]
        raise ValueError(f"the lexicon has no list for {name}")
