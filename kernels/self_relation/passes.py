"""The forward and backward kernels, and both ends of their split sums; `__init__.py` describes them."""

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, Tile
from .split_sums import (
    Bundle,
    Entries,
    Merged,
    Series,
    Sums,
    by_runs,
    by_tiles,
    fetch_step,
    head_start,
    key_totals,
    keys_and_queries,
    run_starts,
)


@triton.jit
def _head_vectors(
    tensor: Pointer, strides: Ints, heads: Scalar,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ALIGN: tl.constexpr,
) -> Bundle:  # fmt: skip
    """This program's head: (pointers to the first cell's vector, stride, which lanes exist)."""
    start, stride = head_start(tensor, strides, heads, ALIGN)
    lanes = tl.arange(0, LANES)[None, :]
    return start + lanes.to(tl.int64) * strides[3], stride, lanes < WIDTH


@triton.jit
def _load_vectors(head: Bundle, at: Entries) -> Tile:
    return tl.load(head[0] + at.cells[:, None] * head[1], at.valid[:, None] & head[2], 0.0)


@triton.jit
def _store_mix(head: Bundle, at: Entries, high: Tile, low: Tile, sums: Sums) -> None:
    vectors = high[:, None] * sums.high + low[:, None] * sums.low
    tl.store(head[0] + at.cells[:, None] * head[1], vectors, at.valid[:, None] & head[2])


@triton.jit
def _top_key(keys: Series, count: Scalar, ACC: tl.constexpr) -> Scalar:
    """A NaN is missed here, and comes through its own weights."""
    tops = tl.full((256,), -float("inf"), ACC)
    for first in range(0, count, 256):
        cells = tl.minimum(first + tl.arange(0, 256), count - 1)
        tops = tl.maximum(tops, tl.load(keys[0] + cells * keys[1]).to(ACC))
    return tl.max(tops, 0)


@triton.jit
def _top_merged_key(merged: Merged, count: Scalar, RUNS: tl.constexpr, ACC: tl.constexpr) -> Scalar:
    """The same from the merged list, which is dense where the keys may be strided."""
    tops = tl.full((RUNS,), -float("inf"), ACC)
    for step in tl.range(merged.run, loop_unroll_factor=4):
        keys, _ = keys_and_queries(fetch_step(merged, step, count, RUNS), step, count, ACC)
        tops = tl.where(keys.valid, tl.maximum(tops, keys.scores), tops)
    return tl.max(tops, 0)


@triton.jit
def _key_factors(kink: Bundle, keys: Entries) -> tuple[Tile, Tile]:
    """B and B'. The `kink` is the top key score and the slope."""
    top, slope = kink
    gap = tl.where(keys.valid, keys.scores - top, 0.0)
    return tl.where(keys.valid, tl.exp(gap), 0.0), tl.where(keys.valid, tl.exp(slope * gap), 0.0)


@triton.jit
def _query_factors(kink: Bundle, queries: Entries) -> tuple[Tile, Tile]:
    """A and A'. The larger of them is 1."""
    top, slope = kink
    tilt = (1 - slope) * (tl.where(queries.valid, queries.scores, 0.0) + top)
    smaller = tl.exp(-tl.abs(tilt))
    return tl.where(tilt > 0, 1.0, smaller), tl.where(tilt > 0, smaller, 1.0)


@triton.jit
def _normalised_factors(kink: Bundle, queries: Entries, sums: Sums) -> tuple[Tile, Tile, Tile]:
    """A / Z, A' / Z and 1 / Z."""
    high, low = _query_factors(kink, queries)
    inverse = 1 / tl.where(queries.valid, high * sums.high_scalars + low * sums.low_scalars, 1.0)
    return high * inverse, low * inverse, inverse


@triton.jit
def _read_keys(sources: Bundle, keys: Entries) -> tuple[Tile, Tile, Tile, Tile]:
    _, kink, values = sources
    # Loads come first in these functions: Triton 3.6 cannot compile a use of `valid` before them.
    vectors = _load_vectors(values, keys)
    high, low = _key_factors(kink, keys)
    return vectors, tl.full(high.shape, 1, high.dtype), high, low


@triton.jit
def _finish_output(targets: Bundle, queries: Entries, sums: Sums) -> None:
    _, kink, out = targets
    high, low, _inverse = _normalised_factors(kink, queries, sums)
    _store_mix(out, queries, high, low, sums)


@triton.jit
def _finish_queries(targets: Bundle, queries: Entries, sums: Sums) -> tuple[Tile, Tile, Tile, Tile]:
    """Store each query's gradient, note its 1 / Z and g · out, and return what `_read_queries` will."""
    _, kink, grad, notes, grad_queries = targets
    incoming = _load_vectors(grad, queries).to(sums.high.dtype)
    high, low, inverse = _normalised_factors(kink, queries, sums)
    above, below = tl.sum(incoming * sums.high, 1), tl.sum(incoming * sums.low, 1)
    gradient = (1 - kink[1]) * high * low * (above * sums.low_scalars - below * sums.high_scalars)
    along_out = high * above + low * below
    tl.store(grad_queries[0] + queries.cells * grad_queries[1], gradient, queries.valid)
    tl.store(notes[0] + queries.slots, inverse, queries.valid)
    tl.store(notes[1] + queries.slots, along_out, queries.valid)
    return incoming, -along_out, high, low  # zero where not valid, as `incoming` is


@triton.jit
def _read_queries(sources: Bundle, queries: Entries) -> tuple[Tile, Tile, Tile, Tile]:
    _, kink, grad, notes = sources
    vectors = _load_vectors(grad, queries)
    inverse = tl.load(notes[0] + queries.slots, queries.valid, 0.0)
    along_out = tl.load(notes[1] + queries.slots, queries.valid, 0.0)
    high, low = _query_factors(kink, queries)
    return vectors, -along_out, high * inverse, low * inverse


@triton.jit
def _finish_keys(targets: Bundle, keys: Entries, sums: Sums) -> None:
    _, kink, values, grad_keys, grad_values = targets
    own = _load_vectors(values, keys).to(sums.high.dtype)
    high, low = _key_factors(kink, keys)
    _store_mix(grad_values, keys, high, low, sums)
    above = tl.sum(own * sums.high, 1) + sums.high_scalars
    below = tl.sum(own * sums.low, 1) + sums.low_scalars
    tl.store(grad_keys[0] + keys.cells * grad_keys[1], high * above + kink[1] * low * below, keys.valid)


@triton.jit
def _head_list(order: Pointer, ranked: Pointer, length: Scalar, run: Scalar, strides: Ints) -> Merged:
    start = tl.program_id(0).to(tl.int64) * length
    return Merged(order + start, ranked + start, run, strides)


@triton.jit
def _kept_places(starts: Pointer, RUNS: tl.constexpr, LANES: tl.constexpr) -> tuple[Sums, Pointer]:
    """Where this head's `run_starts` and top key are kept. `Tiles.kept` is their length."""
    starts += tl.program_id(0).to(tl.int64) * (2 * RUNS * (LANES + 1) + 4)
    vectors = starts + tl.arange(0, RUNS)[:, None] * LANES + tl.arange(0, LANES)[None, :]
    starts += 2 * RUNS * LANES
    scalars = starts + tl.arange(0, RUNS)
    return Sums(vectors, scalars, vectors + RUNS * LANES, scalars + RUNS), starts + 2 * RUNS


@triton.jit
def self_relation_forward(
    out: Pointer, out_strides: Ints,
    order: Pointer, ranked: Pointer, starts: Pointer, length: Scalar, run: Scalar, list_strides: Ints,
    queries: Pointer, query_strides: Ints, keys: Pointer, key_strides: Ints,
    values: Pointer, value_strides: Ints, heads: Scalar, count: Scalar,
    SLOPE: tl.constexpr, WIDTH: tl.constexpr, ALIGN: tl.constexpr, TILES: tl.constexpr,
    ACC: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    a, b = head_start(queries, query_strides, heads, 1), head_start(keys, key_strides, heads, 1)
    v = _head_vectors(values, value_strides, heads, WIDTH, TILES.lanes, ALIGN)
    result = _head_vectors(out, out_strides, heads, WIDTH, TILES.lanes, ALIGN)
    if order is None:
        kink = _top_key(b, count, ACC), tl.full((), SLOPE, ACC)
        sources, targets = (b, kink, v), (a, kink, result)
        by_tiles(_read_keys, sources, _finish_output, targets, count, TILES, ACC, OPERAND, PRECISION)
    else:
        merged = _head_list(order, ranked, length, run, list_strides)
        kink = _top_merged_key(merged, count, TILES.rows, ACC), tl.full((), SLOPE, ACC)
        totals = key_totals(_read_keys, (b, kink, v), count, merged, TILES.rows, TILES.lanes, ACC)
        sums = run_starts(totals, True)
        if starts is not None:
            places, top = _kept_places(starts, TILES.rows, TILES.lanes)
            for part in tl.static_range(4):
                tl.store(places[part], sums[part])
            tl.store(top + tl.arange(0, 4), kink[0])  # its padding too, so that no kept value is undefined
        by_runs(_read_keys, (b, kink, v), _finish_output, (a, kink, result), count, merged, sums, True)


@triton.jit
def self_relation_backward(
    grad: Pointer, grad_strides: Ints, grad_queries: Pointer, grad_query_strides: Ints,
    grad_keys: Pointer, grad_key_strides: Ints, grad_values: Pointer, grad_value_strides: Ints,
    scratch: Pointer, slots: Scalar,
    order: Pointer, ranked: Pointer, starts: Pointer, length: Scalar, run: Scalar, list_strides: Ints,
    queries: Pointer, query_strides: Ints, keys: Pointer, key_strides: Ints,
    values: Pointer, value_strides: Ints, heads: Scalar, count: Scalar,
    SLOPE: tl.constexpr, WIDTH: tl.constexpr, ALIGN: tl.constexpr, TILES: tl.constexpr,
    ACC: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    a, b = head_start(queries, query_strides, heads, 1), head_start(keys, key_strides, heads, 1)
    da = head_start(grad_queries, grad_query_strides, heads, 1)
    db = head_start(grad_keys, grad_key_strides, heads, 1)
    v = _head_vectors(values, value_strides, heads, WIDTH, TILES.lanes, ALIGN)
    g = _head_vectors(grad, grad_strides, heads, WIDTH, TILES.lanes, ALIGN)
    dv = _head_vectors(grad_values, grad_value_strides, heads, WIDTH, TILES.lanes, ALIGN)
    scratch += tl.program_id(0).to(tl.int64) * 2 * slots
    notes = scratch, scratch + slots
    if order is None:
        top = _top_key(b, count, ACC)
    else:
        places, kept_top = _kept_places(starts, TILES.rows, TILES.lanes)
        top = tl.load(kept_top)
    kink = top, tl.full((), SLOPE, ACC)
    from_keys, to_queries = (b, kink, v), (a, kink, g, notes, da)
    from_queries, to_keys = (a, kink, g, notes), (b, kink, v, db, dv)
    if order is None:
        by_tiles(_read_keys, from_keys, _finish_queries, to_queries, count, TILES, ACC, OPERAND, PRECISION)
        tl.debug_barrier()
        by_tiles(_read_queries, from_queries, _finish_keys, to_keys, count, TILES, ACC, OPERAND, PRECISION)
    else:
        merged = _head_list(order, ranked, length, run, list_strides)
        sums = Sums(tl.load(places[0]), tl.load(places[1]), tl.load(places[2]), tl.load(places[3]))
        totals = by_runs(_read_keys, from_keys, _finish_queries, to_queries, count, merged, sums, True, True)
        tl.debug_barrier()
        sums = run_starts(totals, False)
        by_runs(_read_queries, from_queries, _finish_keys, to_keys, count, merged, sums, False)
