"""Sums split by a threshold: the primitive of `self_relation`, in a tiled and a sorted form.

Source j has a score c_j, two weights and a term (a vector and a scalar). Target i has a score r_i.

    above_i = Σ_j [r_i + c_j > 0] high_j term_j            below_i = Σ_j [r_i + c_j ≤ 0] low_j term_j

One program does all of this for one head. The caller gives the two ends as Triton functions:

    READ(sources, cells, scores, valid) -> vectors, scalars, high, low      zero weights where not valid
    FINISH(targets, cells, scores, valid, (above's vectors, scalars, below's vectors, scalars))

`sources` and `targets` are tuples that begin with the `Series` of their scores.
"""

from typing import TypeAlias

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, Tile

Bundle: TypeAlias = tl.tuple
Series: TypeAlias = tl.tuple  # one head's scalars: (pointer to the first, stride)

_COARSE_UNIT = tl.constexpr(4096.0)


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
def split_sums(
    READ: tl.constexpr, sources: Bundle, FINISH: tl.constexpr, targets: Bundle, count: Scalar,
    order: Pointer, ranked: Pointer, FROM_KEYS: tl.constexpr, TILES: tl.constexpr,
    ACC: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """The sorted form, given what `merge_scores` wrote; the tiled form if `order` is None."""
    if order is None:
        _by_tiles(
            READ, sources, FINISH, targets, count, TILES[0], TILES[1], TILES[2], ACC, OPERAND, PRECISION
        )
    else:
        start = tl.program_id(0).to(tl.int64) * 2 * count
        _by_order(
            READ, sources, FINISH, targets, count, order + start, ranked + start,
            FROM_KEYS, TILES[0], TILES[1], TILES[2], ACC,
        )  # fmt: skip


@triton.jit
def _by_tiles(
    READ: tl.constexpr, sources: Bundle, FINISH: tl.constexpr, targets: Bundle, count: Scalar,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, LANES: tl.constexpr,
    ACC: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Each sum is a 0/1 mask times a tile. Scalars ride in a `side` tile, two lanes each."""
    for first_row in range(0, count, ROWS):
        rows = first_row + tl.arange(0, ROWS)
        row_scores = load_scalars(targets[0], rows, rows < count).to(ACC)
        row_side = _with_pair(tl.zeros((ROWS, 16), ACC), 0, row_scores[:, None], 1.0).to(OPERAND)
        above, above_side = tl.zeros((ROWS, LANES), ACC), tl.zeros((ROWS, 16), ACC)
        below, below_side = tl.zeros((ROWS, LANES), ACC), tl.zeros((ROWS, 16), ACC)
        for first_column in range(0, count, COLUMNS):
            columns = first_column + tl.arange(0, COLUMNS)
            scores = load_scalars(sources[0], columns, columns < count).to(ACC)
            vectors, scalars, high, low = READ(sources, columns, scores, columns < count)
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
        sums = (above, _scalar_at(above_side, 2), below, _scalar_at(below_side, 4))
        FINISH(targets, rows, row_scores, rows < count, sums)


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
def _by_order(
    READ: tl.constexpr, sources: Bundle, FINISH: tl.constexpr, targets: Bundle, count: Scalar,
    order: Pointer, ranked: Pointer, FROM_KEYS: tl.constexpr,
    ROWS: tl.constexpr, RUN: tl.constexpr, LANES: tl.constexpr, ACC: tl.constexpr,
) -> None:  # fmt: skip
    """Walk the merged order from the end where a target meets its positive sources before itself.

    `below` is the total less a running sum. Nothing is lost to cancellation, as a source's low weight
    is the smaller of its two for every target that it is subtracted for.
    """
    index = tl.arange(0, ROWS)
    lows, low_scalars = tl.zeros((ROWS, LANES), ACC), tl.zeros((ROWS,), ACC)
    for first in range(0, count, ROWS):
        cells = first + index
        scores = load_scalars(sources[0], cells, cells < count).to(ACC)
        vectors, scalars, _, low = READ(sources, cells, scores, cells < count)
        lows += low[:, None] * vectors.to(ACC)
        low_scalars += low * scalars
    behind, scalar_behind = tl.zeros((LANES,), ACC), tl.zeros((1,), ACC)
    ahead, scalar_ahead = tl.sum(lows, 0), tl.sum(low_scalars[:, None], 0)

    for first in range(0, 2 * count, ROWS):
        steps = first + index % (ROWS // RUN) * RUN + index // (ROWS // RUN)
        valid = steps < 2 * count
        places = steps if FROM_KEYS else 2 * count - 1 - steps
        entries = tl.load(order + places, valid, 0).to(tl.int32)
        is_key = entries >= count
        cells = tl.where(is_key, entries - count, entries)
        scores = tl.load(ranked + places, valid, 0.0).to(ACC) * tl.where(is_key, -1.0, 1.0)
        vectors, scalars, high, low = READ(sources, cells, scores, valid & (is_key == FROM_KEYS))
        above, behind = _running(high[:, None] * vectors.to(ACC), behind, RUN)
        below, ahead = _running(-low[:, None] * vectors.to(ACC), ahead, RUN)
        above_scalars, scalar_behind = _running((high * scalars)[:, None], scalar_behind, RUN)
        below_scalars, scalar_ahead = _running((-low * scalars)[:, None], scalar_ahead, RUN)
        FINISH(
            targets, cells, scores, valid & (is_key != FROM_KEYS),
            (above, tl.reshape(above_scalars, ROWS), below, tl.reshape(below_scalars, ROWS)),
        )  # fmt: skip


@triton.jit
def _running(terms: Tile, start: Tile, RUN: tl.constexpr) -> tuple[Tile, Tile]:
    """The running sums from `start`, and their end. Rows 0, rows / RUN, ... are consecutive steps.

    Those rows lie in one thread, so that only one value in RUN passes between threads.
    """
    runs = tl.reshape(terms, (RUN, terms.shape[0] // RUN, terms.shape[1]))
    totals = tl.sum(runs, 0)
    before = start[None, :] + (tl.cumsum(totals, 0) - totals)
    return tl.reshape(before[None, :, :] + tl.cumsum(runs, 0), terms.shape), start + tl.sum(totals, 0)


@triton.jit
def _rank(scores: Tile, BITS: tl.constexpr) -> Tile:
    """Integers that sort as the scores do. Negating one negates its score, and both zeros are 0."""
    bits = scores.to(BITS, bitcast=True)
    magnitude = bits & ((1 << BITS.primitive_bitwidth - 1) - 1)
    return tl.where(bits < 0, -magnitude, magnitude)


@triton.jit
def merge_scores(
    queries: Pointer, query_strides: Ints, keys: Pointer, key_strides: Ints,
    order: Pointer, ranked: Pointer, heads: Scalar, count: Scalar,
    BITS: tl.constexpr, PACKED: tl.constexpr, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    """A head's `[queries, -keys].sort(stable=True)`, with each index packed beneath its score's bits."""
    SCORE: tl.constexpr = ranked.dtype.element_ty
    SHIFT: tl.constexpr = BITS.primitive_bitwidth
    index = tl.arange(0, SIZE)
    is_query, valid = index < count, index < 2 * count
    query = load_scalars(head_start(queries, query_strides, heads, 1), index, is_query)
    key = load_scalars(head_start(keys, key_strides, heads, 1), index - count, valid & ~is_query)
    ranks = tl.where(is_query, _rank(query.to(SCORE), BITS), -_rank(key.to(SCORE), BITS))
    ranks = tl.where(valid, ranks, (1 << SHIFT - 1) - 1)
    packed = tl.sort(ranks.to(PACKED) << SHIFT | index)
    ranks = (packed >> SHIFT).to(BITS)
    bits = tl.where(ranks < 0, -ranks | -(1 << SHIFT - 1), ranks)
    places = tl.program_id(0).to(tl.int64) * 2 * count + index
    tl.store(order + places, packed & (SIZE - 1), valid)
    tl.store(ranked + places, bits.to(SCORE, bitcast=True), valid)
