"""Settling a close vote in favour of English words, which a small model knows too few of."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from .looks import Verdict

WORDS = Path(__file__).with_name("english.txt")
SHORTEST_WORD = 3
# Each letter after a word's first doubles its votes, as a longer word is less likely to arise by chance.
_MOST_DOUBLINGS = 5


def favoured(verdicts: Sequence[Verdict], decode: Callable[[list[int]], str]) -> Verdict:
    """The best of the texts that the model proposed, with its confidence unchanged."""
    leader = max(verdicts, key=lambda verdict: verdict.confidence)
    text = decode(leader.spelling.ids)
    if len(verdicts) == 1 or not text.isascii() or re.search("[0-9]", text):  # a code, or another language
        return leader
    return max(verdicts, key=lambda verdict: verdict.confidence * _weight(decode(verdict.spelling.ids)))


def _weight(text: str) -> float:
    known = [word for word in re.findall(r"\w+", text.lower()) if word in _words()]
    return float(2 ** sum(min(len(word) - 1, _MOST_DOUBLINGS) for word in known))


@cache
def _words() -> frozenset[str]:
    return frozenset(WORDS.read_text(encoding="utf-8").split())
