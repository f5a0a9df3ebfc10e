"""Restricting readings to the texts that match a regular expression.

A pattern says what is wanted, and pictures hold more: a plate has a dash, a price has a label, a name is in
capitals. So the search may pass over separators and neighbouring words, and take a letter in another case or
with an accent, each at a cost.
"""

import re
import unicodedata
from functools import lru_cache, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..charset import END, Tokenizer
from .ctc import has_right_to_left
from .search import Floats, Machine, likeliest_texts, search

__all__ = ["Match", "Pattern", "likeliest_texts", "prepared_pattern"]

# In nats for each symbol. They are far below the cost of misreading a clear symbol, which is 5 or more.
_SEPARATOR_COST, _NEIGHBOUR_COST, _CASE_COST, _ACCENT_COST = 0.5, 1.5, 1.5, 0.5
# Several ways of passing over things can give the same text.
_TRIES_A_MATCH = 4
_PASSED_OVER = -1


class Match(NamedTuple):
    """The likeliest match has the highest log-probability of `drawn`, less `cost`."""

    text: str
    ids: list[int]
    """The symbols of `text` in the case that they are drawn in. Their probability is the confidence."""
    drawn: list[int]
    """Everything in the picture, with what was passed over."""
    cost: float


class Pattern:
    """A regular expression that the whole text must match. Raises ValueError if the model cannot use it."""

    def __init__(
        self, regex: str | re.Pattern[str], tokenizer: Tokenizer, allowed: NDArray[np.bool_] | None = None
    ) -> None:
        from .automata import automaton  # its library is slow to import

        source, flags = (regex.pattern, regex.flags) if isinstance(regex, re.Pattern) else (regex, 0)
        if not isinstance(source, str):
            raise TypeError(f"a pattern is a str, but got {type(source).__name__}")
        self._charset = tokenizer.charset
        written = [s for s, number in tokenizer.ids.items() if allowed is None or allowed[number]]
        if tokenizer.folds_case:  # its "a" stands for "A" as well
            written += [symbol.upper() for symbol in written if len(symbol.upper()) == 1]
        self._symbols = "".join(dict.fromkeys(written))
        self._places = {symbol: place for place, symbol in enumerate(self._symbols)}
        try:
            self._automaton = automaton(
                re.compile(unicodedata.normalize("NFC", source), flags), self._symbols
            )
            self._check(tokenizer.max_length)
        except (re.error, ValueError, OverflowError, RecursionError) as error:
            shown = source if len(source) <= 80 else source[:80] + "..."
            raise ValueError(f"the pattern '{shown}' cannot be used: {error}") from None
        self._separators = np.array([False, *(unicodedata.category(s)[0] in "PSZ" for s in self._charset)])
        self._machine, self._outputs = self._lenient(0 if tokenizer.folds_case else _CASE_COST)

    def matches(self, text: str) -> bool:
        state = 0
        for symbol in text:
            state = self._automaton.moves[state, self._places[symbol]] if symbol in self._places else -1
        return bool(self._automaton.final[state])

    def fitted(self, ids: list[int]) -> Match | None:
        """A free reading as a match, if at most its separators, case and accents need to change."""
        state = reduce(lambda state, number: int(self._machine.moves[state, number]), ids, 0)
        return self._match(ids, [], []) if self._machine.final[state] else None

    def search(self, columns: Floats, count: int = 1) -> list[Match]:
        """Up to `count` matches in one crop's (columns, classes) of CTC log-probabilities, best first.

        There are none if the crop has too few columns to hold one.
        """
        path, scores = columns.argmax(1), np.concatenate([[0], columns.max(1).cumsum()])
        begins = (path != END) & (np.diff(path, prepend=END) != 0)
        totals = scores - _NEIGHBOUR_COST * np.concatenate([[0], begins.cumsum()])
        gaps = np.flatnonzero(self._separators[path]).tolist()
        starts = {gap + 1: totals[gap + 1] for gap in gaps}
        stops = {gap: totals[-1] - totals[gap] for gap in gaps}
        matches: dict[str, Match] = {}
        for found in islice(search(columns, self._machine, count, starts, stops), _TRIES_A_MATCH * count):
            before, after = (path[part][begins[part]].tolist() for part in np.s_[: found.start, found.stop :])
            match = self._match(found.ids, before, after)
            matches.setdefault(match.text, match)
            if len(matches) == count:
                break
        return list(matches.values())

    def _check(self, max_length: int) -> None:
        moves, _, shortest = self._automaton
        usable = (moves != len(moves) - 1).any(0)
        if not usable.any():
            raise ValueError("it matches only the empty text")
        if shortest > max_length:
            raise ValueError(f"it needs {shortest} symbols, but the model's max_length is {max_length}")
        if has_right_to_left("".join(self._symbols[place] for place in np.flatnonzero(usable))):
            raise ValueError(
                "it takes letters that are written from right to left, which the search cannot order"
            )

    def _lenient(self, case_cost: float) -> tuple[Machine, NDArray[np.intp]]:
        """The automaton over the model's classes, and the place in `_symbols` that each move writes."""
        strict, dead = self._automaton.moves, len(self._automaton.moves) - 1
        moves = np.full((dead + 1, len(self._charset) + 1), dead)
        costs, outputs = np.zeros(moves.shape), np.full(moves.shape, _PASSED_OVER)
        kinds: dict[bytes, list[int]] = {}
        for number, symbol in enumerate(self._charset, start=1):
            plain = unicodedata.normalize("NFD", symbol)[0] if symbol.isalpha() else symbol
            forms = {plain.swapcase(): _ACCENT_COST + case_cost, plain: _ACCENT_COST}
            forms |= {symbol.swapcase(): case_cost, symbol: 0}
            if self._separators[number]:
                moves[:, number], costs[:, number] = np.arange(dead + 1), _SEPARATOR_COST
            for form, cost in forms.items():  # the cheapest comes last, and wins
                if (place := self._places.get(form)) is not None:
                    fits = strict[:, place] != dead
                    moves[fits, number], costs[fits, number] = strict[fits, place], cost
                    outputs[fits, number] = place
            if (moves[:, number] != dead).any():
                kinds.setdefault(moves[:, number].tobytes() + costs[:, number].tobytes(), []).append(number)
        return Machine(moves, costs, self._automaton.final, list(map(np.array, kinds.values()))), outputs

    def _match(self, within: list[int], before: list[int], after: list[int]) -> Match:
        state, text, ids, cost = 0, "", [], _NEIGHBOUR_COST * (len(before) + len(after))
        for number in within:
            if (place := self._outputs[state, number]) != _PASSED_OVER:
                text += self._symbols[place]
                ids.append(number)
            cost += float(self._machine.costs[state, number])
            state = self._machine.moves[state, number]
        return Match(text, ids, before + within + after, cost)


def prepared_pattern(
    regex: str | re.Pattern[str], tokenizer: Tokenizer, allowed: NDArray[np.bool_] | None = None
) -> Pattern:
    """As `Pattern`, but kept: a service passes the same pattern with every crop."""
    return _prepared(
        regex, tokenizer.charset, tokenizer.max_length, None if allowed is None else allowed.tobytes()
    )


@lru_cache(maxsize=16)
def _prepared(regex: str | re.Pattern[str], charset: str, max_length: int, allowed: bytes | None) -> Pattern:
    mask = None if allowed is None else np.frombuffer(allowed, np.bool_)
    return Pattern(regex, Tokenizer(list(charset), max_length), mask)
