"""Texts and their probabilities from CTC's columns. `END` is the blank, and ids are in the order drawn."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..charset import END
from ..engines.interface import Allowed, Floats, Spelling

# The forward sums are rescaled this often. No column is less likely than the floor, so they cannot underflow.
_COLUMNS_UNSCALED, _FLOOR = 8, -80.0
_RIGHT_TO_LEFT = ("R", "AL")


def best_paths(columns: Floats, allowed: Allowed, space: int | None = None) -> list[Spelling]:
    """The text of each crop's likeliest class in every column of (crops, columns, classes)."""
    path = (columns if allowed is None else np.where(allowed, columns, -np.inf)).argmax(2)
    chosen = np.take_along_axis(columns, path[..., None], 2).ravel()
    changes = np.ones(path.shape, np.bool_)
    changes[:, 1:] = path[:, 1:] != path[:, :-1]
    starts = np.flatnonzero(changes)
    # A symbol is as sure as the best column of its run.
    ids, peaks = path.ravel()[starts], np.maximum.reduceat(chosen, starts)
    symbols, sureness = ids[ids != END].tolist(), peaks[ids != END].tolist()
    spans = list(pairwise([0, *(changes & (path != END)).sum(1).cumsum().tolist()]))
    texts = [symbols[start:end] for start, end in spans]
    totals = log_likelihoods(columns, texts).tolist()
    found = [
        Spelling(text, sureness[start:end], total)
        for text, (start, end), total in zip(texts, spans, totals, strict=True)
    ]
    for row, (text, scores, total) in enumerate(found):
        if space in text and len(places := without_stray_spaces(text, space)) < len(text):
            tidy = [text[place] for place in places]
            either = np.logaddexp(total, log_likelihoods(columns[row, None], [tidy])[0])
            found[row] = Spelling(tidy, [scores[place] for place in places], min(float(either), 0))
    return found


def without_stray_spaces(text: list[int], space: int | None) -> list[int]:
    """The places to keep. CTC takes blank ground for a space at either end, and a wide gap for two."""
    places = [place for place, pair in enumerate(pairwise([space, *text])) if pair != (space, space)]
    return places[:-1] if places and text[places[-1]] == space else places


def log_likelihoods(columns: Floats, texts: Sequence[Sequence[int]]) -> NDArray[np.float64]:
    """Each text's log-probability, summed over its alignments; -inf if it needs more columns.

    `columns` is (texts, columns, classes), or (1, columns, classes) for texts of one crop.
    """
    states = _states(texts)
    sums, scale = np.zeros((len(states) + 2, len(texts))), np.zeros(len(texts))
    sums[2] = 1
    own, one_back, two_back, jumps = sums[2:], sums[1:-1], sums[:-2], _jumps(states).astype(np.float64)
    for column, emitted in enumerate(_emissions(columns, states), start=1):
        np.multiply(two_back * jumps + one_back + own, emitted, out=own)
        if column % _COLUMNS_UNSCALED == 0:
            own /= (peak := own.max(0))
            scale += np.log(peak)
    last, each = 2 * np.array([len(text) for text in texts], np.intp), np.arange(len(texts))
    with np.errstate(divide="ignore"):
        return np.minimum(np.log(own[last, each] + one_back[last, each]) + scale, 0)


def aligned(columns: Floats, text: list[int]) -> list[float]:
    """The log-probability of each symbol of `text` at its place in (columns, classes), by Viterbi's path."""
    states = _states([text])
    emissions, jumps = (
        np.log(_emissions(columns[None], states)[..., 0]),
        np.where(_jumps(states)[:, 0], 0, -np.inf),
    )
    best = np.full((len(emissions) + 1, len(states) + 2), -np.inf)
    best[0, 2] = 0
    for before, after, emitted in zip(best, best[1:], emissions, strict=False):
        after[2:] = np.maximum(np.maximum(before[2:], before[1:-1]), before[:-2] + jumps) + emitted
    state = len(states) - 1 - int(best[-1, -2] > best[-1, -1])
    scores = [_FLOOR] * len(text)
    for before, emitted in zip(best[-2::-1].tolist(), emissions[::-1], strict=True):
        if state % 2:
            scores[state // 2] = max(scores[state // 2], float(emitted[state]))
        ways = before[state + 2], before[state + 1], before[state] + jumps[state]
        state -= ways.index(max(ways))
    return scores


def _states(texts: Sequence[Sequence[int]]) -> NDArray[np.intp]:
    """(states, texts): each text's ids, with a blank before, between and after them."""
    states = np.full((2 * max(map(len, texts), default=0) + 1, len(texts)), END, np.intp)
    for own, text in zip(states.T, texts, strict=True):
        own[1 : 2 * len(text) : 2] = text
    return states


def _jumps(states: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which states may follow the one two before: the blank between two different symbols is optional."""
    jumps = np.zeros(states.shape, np.bool_)
    jumps[2:] = states[2:] != states[:-2]
    return jumps


def _emissions(columns: Floats, states: NDArray[np.intp]) -> NDArray[np.float64]:
    """(columns, states, texts) probabilities."""
    chosen = columns.swapaxes(0, 1)[:, np.arange(len(columns)), states]
    return np.exp(np.maximum(chosen, _FLOOR)).astype(np.float64, order="C")


@lru_cache(maxsize=4)
def has_right_to_left(charset: str) -> bool:
    return any(unicodedata.bidirectional(symbol) in _RIGHT_TO_LEFT for symbol in charset)


def drawn_order(text: str) -> list[int]:
    """The places of the symbols from left to right, as CTC sees them. It is its own inverse.

    Text with a right-to-left letter is reversed, except for its runs of digits or Latin letters. Training
    does the same on tensors, in `nn.word_order`.
    """
    kinds = [unicodedata.bidirectional(symbol) for symbol in text]
    walls = [place for place, kind in enumerate(kinds) if kind in _RIGHT_TO_LEFT]
    order = list(range(len(text)))
    if not walls:
        return order
    for left, right in pairwise([-1, *walls, len(text)]):
        if run := [place for place in range(left + 1, right) if kinds[place] in ("L", "EN", "AN")]:
            order[run[0] : run[-1] + 1] = reversed(order[run[0] : run[-1] + 1])
    return order[::-1]
