"""The likeliest texts in CTC's columns that an automaton accepts, best first.

A backward Viterbi pass over (column, state, symbol) gives the best way to finish from anywhere. With that
exact heuristic, an A* search over prefixes walks straight to each text in turn.
"""

import heapq
from collections.abc import Iterator, Mapping
from itertools import count as counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..charset import END

Floats = NDArray[np.floating[Any]]

_FLOOR = -80.0
# A symbol that is this likely in any column is always tried.
_LIKELY = -5.0
_ROUNDING = 1e-3


class Machine(NamedTuple):
    """State 0 is the start, and the last state is dead. The blank's column is not used."""

    moves: NDArray[np.intp]  # (states, classes)
    costs: Floats  # (states, classes): what each move takes from the log-probability
    final: NDArray[np.bool_]  # (states,)
    kinds: list[NDArray[np.intp]]  # the usable ids, in groups that move alike


class Found(NamedTuple):
    ids: list[int]
    start: int  # the columns from `start` to `stop` hold `ids`
    stop: int


def likeliest_texts(columns: Floats, count: int, allowed: NDArray[np.bool_] | None = None) -> list[list[int]]:
    """The ids of up to `count` texts in (columns, classes) of log-probabilities, by their best alignment."""
    classes = columns.shape[1]
    usable = np.arange(1, classes) if allowed is None else np.flatnonzero(allowed[1:]) + 1
    moves = np.arange(2).repeat(classes).reshape(2, classes)
    found = search(columns, Machine(moves, np.zeros(moves.shape), np.array([True, False]), [usable]), count)
    return [each.ids for _, each in zip(range(count), found, strict=False)]


def search(
    columns: Floats,
    machine: Machine,
    breadth: int,
    starts: Mapping[int, float] | None = None,
    stops: Mapping[int, float] | None = None,
) -> Iterator[Found]:
    """Accepted texts in order of their best alignment's score.

    Args:
        breadth: about how many texts will be taken.
        starts, stops: other columns where the text may start or stop, with the score of what is left out.
    """
    columns = np.maximum(np.nan_to_num(columns, nan=_FLOOR), _FLOOR)
    ids = _worth_trying(columns, machine.kinds, breadth)
    moves, costs = machine.moves[:, ids], machine.costs[:, ids].astype(np.float32)
    endings = np.full(len(columns) + 1, -np.inf)
    for column, score in {**(stops or {}), len(columns): 0.0}.items():
        endings[column] = score
    ahead, idle = _backward(columns[:, ids], columns[:, END], moves, costs, machine.final, endings)
    sums = np.zeros((len(columns) + 1, len(ids) + 1))  # running totals, with the blank's last
    np.cumsum(columns[:, [*ids, END]], 0, np.float64, sums[1:])
    each, never, tick = np.arange(len(ids)), np.full(len(columns) + 1, -np.inf), counter()

    def held(entering: Floats, symbol: int) -> Floats:
        """The best score after each column of a run of `symbol` that is entered at any earlier one."""
        scores = never.copy()
        scores[1:] = np.maximum.accumulate(entering - sums[:, symbol])[:-1] + sums[1:, symbol]
        return scores

    # Each entry is a prefix, and the scores with which its last symbol can be entered. Ties go to the longer.
    heap: list[tuple[float, int, int, int, tuple[int, ...], int, Floats | int]] = []
    for start, score in {**(starts or {}), 0: 0.0}.items():
        entering = never.copy()
        entering[start] = score
        heap.append((-(score + idle[start, 0]), 0, next(tick), start, (), 0, entering))
    heapq.heapify(heap)
    while heap and heap[0][0] < np.inf:
        bound, _, _, start, prefix, state, entry = heapq.heappop(heap)
        if isinstance(entry, int):
            yield Found(ids[list(prefix)].tolist(), start, entry)
            continue
        on_symbol = held(entry, prefix[-1]) if prefix else never
        on_blank = held(on_symbol, -1) if prefix else np.maximum(entry, held(entry, -1))
        on_either = np.maximum(on_symbol, on_blank)
        following = ahead[:, moves[state], each]
        scores = (on_either[:-1, None] + following).max(0)
        if prefix:  # the same symbol again needs a blank between
            scores[prefix[-1]] = (on_blank[:-1] + following[:, prefix[-1]]).max()
        scores -= costs[state]
        steps: list[tuple[float, tuple[int, ...], int, Floats | int]] = []
        if machine.final[state]:
            stop = int((on_either + endings).argmax())
            steps.append((on_either[stop] + endings[stop], prefix, state, stop))
        for symbol in np.argsort(-scores, kind="stable")[: breadth + 1].tolist():
            entering = (on_blank if prefix[-1:] == (symbol,) else on_either) - costs[state, symbol]
            steps.append((scores[symbol], (*prefix, symbol), moves[state, symbol], entering))
        for score, *step in steps:
            priority = bound if -score < bound + _ROUNDING else -score
            depth = len(prefix) + 1 + isinstance(step[2], int)
            heapq.heappush(heap, (priority, -depth, next(tick), start, *step))  # type: ignore[misc]


def _worth_trying(columns: Floats, kinds: list[NDArray[np.intp]], breadth: int) -> NDArray[np.intp]:
    """Of each kind, the likely symbols, the best of every column, and a few more for alternatives."""
    peaks = columns.max(0)
    kept = np.zeros(len(peaks), np.bool_)
    for kind in kinds:
        kept[kind[np.argsort(-peaks[kind])[: breadth + 2]]] = True
        if len(kind) > breadth + 2:
            kept[kind[columns[:, kind].argmax(1)]] = kept[kind[peaks[kind] > _LIKELY]] = True
    return np.flatnonzero(kept)


def _backward(
    symbols: Floats,
    blank: Floats,
    moves: NDArray[np.intp],
    costs: Floats,
    final: NDArray[np.bool_],
    endings: Floats,
) -> tuple[Floats, Floats]:
    """The best scores from each column to the end.

    The first is (columns, states, symbols), given that the column shows that symbol and it led to that state.
    The second is (columns + 1, states), given that the column before was blank.
    """
    ahead = np.empty((len(symbols), *moves.shape), np.float32)
    idle = np.where(final, endings[:, None], -np.inf).astype(np.float32)
    flat, states = moves * moves.shape[1] + np.arange(moves.shape[1]), np.arange(len(moves))
    after = idle[-1][:, None]
    for column in reversed(range(len(symbols))):
        shown = np.add(after, symbols[column], out=ahead[column])
        entered = shown.take(flat) - costs
        waiting = np.maximum(idle[column], idle[column + 1] + blank[column])
        best = entered.argmax(1)
        idle[column] = np.maximum(waiting, entered[states, best])
        after = np.maximum(shown, idle[column][:, None])
        # Straight after itself, the best symbol would only go on with its run.
        entered[states, best] = waiting
        after[states, best] = np.maximum(shown[states, best], entered.max(1))
    return ahead, idle
