"""Sums split by a threshold: the primitive of `self_relation`, in a tiled and a sorted form.

Source j has a score c_j, two weights and a term (a vector and a scalar). Target i has a score r_i.

    above_i = Σ_j [r_i + c_j > 0] high_j term_j            below_i = Σ_j [r_i + c_j ≤ 0] low_j term_j

One program does all of this for one head. The caller gives the two ends as Triton functions:

    READ(sources, entries) -> vectors, scalars, high, low        with zero weights where not valid
    FINISH(targets, entries, sums) -> the same for the targets, if they are the next sum's sources

`sources` and `targets` are tuples that begin with the `Series` of their scores.
"""

from typing import NamedTuple, TypeAlias

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, Tile

Bundle: TypeAlias = tl.tuple
Series: TypeAlias = tl.tuple  # one head's scalars: (pointer to the first, stride)

_COARSE_UNIT = tl.constexpr(4096.0)


class Entries(NamedTuple):
    """A tile of queries or keys."""

    cells: Tile
    slots: Tile  # numbers of their own that are consecutive in a tile, for notes between two sums
    scores: Tile
    valid: Tile


class Sums(NamedTuple):
    """Terms summed with their high weights (`above`, for a target) and with their low ones (`below`)."""

    high: Tile
    high_scalars: Tile
    low: Tile
    low_scalars: Tile


class Merged(NamedTuple):
    """One head's `[queries, -keys]` in ascending order, cut into runs of consecutive steps."""

    order: Pointer
    ranked: Pointer
    run: Scalar  # steps in a run
    strides: Ints  # from run to run, and from step to step


@triton.jit
def head_start(tensor: Pointer, strides: Ints, heads: Scalar, ALIGN: tl.constexpr) -> Series:
    """This program's head of a tensor (batch, heads, cells, ...) whose strides ALIGN divides."""
    sample, head = (tl.program_id(0) // heads).to(tl.int64), (tl.program_id(0) % heads).to(tl.int64)
    # Triton only notices multiples of 16, so heads 8 wide would be read one value at a time.
    start = (sample * (strides[0] // ALIGN) + head * (strides[1] // ALIGN)) * ALIGN
    return tensor + start, tl.cast(strides[2] // ALIGN, tl.int64) * ALIGN


@triton.jit
def load_scalars(series: Series, cells: Tile, valid: Tile) -> Tile:
    return tl.load(series[0] + cells * series[1], valid, 0.0)


@triton.jit
def by_tiles(
    READ: tl.constexpr, sources: Bundle, FINISH: tl.constexpr, targets: Bundle, count: Scalar,
    TILES: tl.constexpr, ACC: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Each sum is a 0/1 mask times a tile. Scalars ride in a `side` tile, two lanes each."""
    ROWS: tl.constexpr = TILES.rows
    COLUMNS: tl.constexpr = TILES.columns
    LANES: tl.constexpr = TILES.lanes
    for first_row in range(0, count, ROWS):
        rows = first_row + tl.arange(0, ROWS)
        row_scores = load_scalars(targets[0], rows, rows < count).to(ACC)
        row_side = _with_pair(tl.zeros((ROWS, 16), ACC), 0, row_scores[:, None], 1.0).to(OPERAND)
        above, above_side = tl.zeros((ROWS, LANES), ACC), tl.zeros((ROWS, 16), ACC)
        below, below_side = tl.zeros((ROWS, LANES), ACC), tl.zeros((ROWS, 16), ACC)
        for first_column in range(0, count, COLUMNS):
            columns = first_column + tl.arange(0, COLUMNS)
            scores = load_scalars(sources[0], columns, columns < count).to(ACC)
            vectors, scalars, high, low = READ(sources, Entries(columns, columns, scores, columns < count))
            side = _with_pair(tl.zeros((COLUMNS, 16), ACC), 0, 1.0, scores[:, None])
            side = _with_scalar(side, 2, high * scalars, OPERAND)
            side = _with_scalar(side, 4, low * scalars, OPERAND).to(OPERAND)
            highs = (high[:, None] * vectors.to(ACC)).to(OPERAND)
            lows = (low[:, None] * vectors.to(ACC)).to(OPERAND)
            # As [r, 1] · [1, c], the mask is born in the registers that the next products read.
            pair_scores = tl.dot(row_side, tl.trans(side), None, "ieee", out_dtype=ACC)
            positive = tl.where(pair_scores > 0, 1.0, 0.0).to(OPERAND)
            above = tl.dot(positive, highs, above, PRECISION, out_dtype=ACC)
            above_side = tl.dot(positive, side, above_side, PRECISION, out_dtype=ACC)
            below = tl.dot(1 - positive, lows, below, PRECISION, out_dtype=ACC)
            below_side = tl.dot(1 - positive, side, below_side, PRECISION, out_dtype=ACC)
        sums = Sums(above, _scalar_at(above_side, 2), below, _scalar_at(below_side, 4))
        FINISH(targets, Entries(rows, rows, row_scores, rows < count), sums)


@triton.jit
def _with_pair(side: Tile, AT: tl.constexpr, first: Tile, second: Tile) -> Tile:
    lane = tl.arange(0, 16)[None, :]
    return tl.where(lane == AT, first, tl.where(lane == AT + 1, second, side))


@triton.jit
def _with_scalar(side: Tile, AT: tl.constexpr, scalars: Tile, OPERAND: tl.constexpr) -> Tile:
    """A coarse lane and a fine one hold more range and digits than a half type has."""
    coarse = (scalars * (1 / _COARSE_UNIT)).to(OPERAND).to(side.dtype)
    return _with_pair(side, AT, coarse[:, None], (scalars - coarse * _COARSE_UNIT)[:, None])


@triton.jit
def _scalar_at(side: Tile, AT: tl.constexpr) -> Tile:
    return tl.sum(_with_pair(tl.zeros_like(side), AT, side * _COARSE_UNIT, side), 1)


@triton.jit
def fetch_step(merged: Merged, step: Scalar, count: Scalar, RUNS: tl.constexpr) -> Bundle:
    """One step of every run, as it is stored. Loops ask for it a step early, since addresses depend on it."""
    run = tl.arange(0, RUNS)
    valid = tl.where(step < merged.run, run * merged.run + step, 2 * count) < 2 * count
    places = run * merged.strides[0] + step * merged.strides[1]
    return tl.load(merged.order + places, valid, 0), tl.load(merged.ranked + places, valid, 0.0), valid


@triton.jit
def keys_and_queries(fetched: Bundle, step: Scalar, count: Scalar, ACC: tl.constexpr) -> Bundle:
    index, ranked, valid = fetched[0].to(tl.int32), fetched[1].to(ACC), fetched[2]
    slots, is_key = step * index.shape[0] + tl.arange(0, index.shape[0]), index >= count
    return Entries(index - count, slots, -ranked, is_key), Entries(index, slots, ranked, valid & ~is_key)


@triton.jit
def _zeros(RUNS: tl.constexpr, LANES: tl.constexpr, ACC: tl.constexpr) -> Sums:
    vectors, scalars = tl.zeros((RUNS, LANES), ACC), tl.zeros((RUNS,), ACC)
    return Sums(vectors, scalars, vectors, scalars)


@triton.jit
def _add(sums: Sums, terms: Bundle, HIGH_SIGN: tl.constexpr, LOW_SIGN: tl.constexpr) -> Sums:
    vectors, scalars = terms[0].to(sums.high.dtype), terms[1]
    high, low = terms[2] * HIGH_SIGN, terms[3] * LOW_SIGN
    return Sums(
        sums.high + high[:, None] * vectors, sums.high_scalars + high * scalars,
        sums.low + low[:, None] * vectors, sums.low_scalars + low * scalars,
    )  # fmt: skip


@triton.jit
def _start(totals: Tile, BEFORE: tl.constexpr) -> Tile:
    """For each run, the sum of the runs before it, or else of itself and those after it."""
    before = tl.cumsum(totals, 0) - totals
    return before if BEFORE else tl.sum(totals, 0, keep_dims=True) - before


@triton.jit
def run_starts(totals: Sums, FROM_KEYS: tl.constexpr) -> Sums:
    """The split sums where each run starts. A query's positive keys are before it; a key's are after it.

    The other side is a total less a running sum. Nothing is lost to cancellation, as a pair's true
    weight is the larger of its two, and so no smaller than the one that is added and subtracted.
    """
    return Sums(
        _start(totals.high, FROM_KEYS), _start(totals.high_scalars, FROM_KEYS),
        _start(totals.low, not FROM_KEYS), _start(totals.low_scalars, not FROM_KEYS),
    )  # fmt: skip


@triton.jit
def key_totals(
    READ: tl.constexpr, sources: Bundle, count: Scalar, merged: Merged,
    RUNS: tl.constexpr, LANES: tl.constexpr, ACC: tl.constexpr,
) -> Sums:  # fmt: skip
    """The sum of each run's keys."""
    totals, fetched = _zeros(RUNS, LANES, ACC), fetch_step(merged, 0, count, RUNS)
    for step in range(merged.run):
        keys, _ = keys_and_queries(fetched, step, count, ACC)
        fetched = fetch_step(merged, step + 1, count, RUNS)
        totals = _add(totals, READ(sources, keys), 1, 1)
    return totals  # type: ignore[no-any-return]


@triton.jit
def by_runs(
    READ: tl.constexpr, sources: Bundle, FINISH: tl.constexpr, targets: Bundle, count: Scalar,
    merged: Merged, sums: Sums, FROM_KEYS: tl.constexpr, TOTALS: tl.constexpr = False,
) -> Sums:  # fmt: skip
    """Walk all runs side by side from their `run_starts`. No sum passes between runs, so no thread waits.

    With `TOTALS`, returns the sum over each run of what `FINISH` returns.
    """
    RUNS: tl.constexpr = sums.high.shape[0]
    ACC: tl.constexpr = sums.high.dtype
    SIGN: tl.constexpr = 1 if FROM_KEYS else -1
    totals, fetched = _zeros(RUNS, sums.high.shape[1], ACC), fetch_step(merged, 0, count, RUNS)
    for step in range(merged.run):
        keys, queries = keys_and_queries(fetched, step, count, ACC)
        fetched = fetch_step(merged, step + 1, count, RUNS)
        terms = READ(sources, keys if FROM_KEYS else queries)
        finished = FINISH(targets, queries if FROM_KEYS else keys, sums)
        sums = _add(sums, terms, SIGN, -SIGN)
        if TOTALS:
            totals = _add(totals, finished, 1, 1)
    return totals  # type: ignore[no-any-return]
