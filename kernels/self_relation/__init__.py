"""Self-relation attention as sums split by a threshold. docs/self-relation.md derives the algebra.

    out_i = Σ_j softmax_j(LeakyReLU(a_i + b_j)) v_j

A program owns one head of one sample. Forward takes one split sum, from keys to queries. Backward
takes that one again, for the queries' gradient, and then one from queries to keys. Long maps add a
sort, whose order is all that is kept. Five tensors of the size of `values` cross memory, and what a
program reads twice is still in cache.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common import (
    INTERPRETED,
    Ints,
    Pointer,
    Scalar,
    Tile,
    accumulator,
    dot_precision,
    launch,
    power_of_two,
)
from .split_sums import Bundle, Series, head_start, merge_scores, split_sums

_HALVES = {torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}
_LONGEST_SORTED_IN_REGISTERS = 2048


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
def _load_vectors(head: Bundle, cells: Tile, valid: Tile) -> Tile:
    return tl.load(head[0] + cells[:, None] * head[1], valid[:, None] & head[2], 0.0)


@triton.jit
def _store_vectors(head: Bundle, cells: Tile, valid: Tile, vectors: Tile) -> None:
    tl.store(head[0] + cells[:, None] * head[1], vectors, valid[:, None] & head[2])


@triton.jit
def _kink(keys: Series, count: Scalar, SLOPE: tl.constexpr, ACC: tl.constexpr) -> Bundle:
    """(the top key score, the slope). A NaN is missed here, and comes through its own weights."""
    tops = tl.full((256,), -float("inf"), ACC)
    for first in range(0, count, 256):
        cells = tl.minimum(first + tl.arange(0, 256), count - 1)
        tops = tl.maximum(tops, tl.load(keys[0] + cells * keys[1]).to(ACC))
    return tl.max(tops, 0), tl.full((), SLOPE, ACC)


@triton.jit
def _key_factors(kink: Bundle, scores: Tile, valid: Tile) -> tuple[Tile, Tile]:
    """B and B'."""
    top, slope = kink
    gap = tl.where(valid, scores - top, 0.0)
    return tl.where(valid, tl.exp(gap), 0.0), tl.where(valid, tl.exp(slope * gap), 0.0)


@triton.jit
def _query_factors(kink: Bundle, scores: Tile) -> tuple[Tile, Tile]:
    """A and A'. The larger of them is 1."""
    top, slope = kink
    tilt = (1 - slope) * (scores + top)
    smaller = tl.exp(-tl.abs(tilt))
    return tl.where(tilt > 0, 1.0, smaller), tl.where(tilt > 0, smaller, 1.0)


@triton.jit
def _normalised_factors(kink: Bundle, scores: Tile, valid: Tile, sums: Bundle) -> tuple[Tile, Tile, Tile]:
    """A / Z, A' / Z and 1 / Z."""
    high, low = _query_factors(kink, scores)
    inverse = 1 / tl.where(valid, high * sums[1] + low * sums[3], 1.0)
    return high * inverse, low * inverse, inverse


@triton.jit
def _read_keys(sources: Bundle, cells: Tile, scores: Tile, valid: Tile) -> tuple[Tile, Tile, Tile, Tile]:
    _, kink, values = sources
    # Loads come first in these functions: Triton 3.6 cannot compile a use of `valid` before them.
    vectors = _load_vectors(values, cells, valid)
    high, low = _key_factors(kink, scores, valid)
    return vectors, tl.full(cells.shape, 1, high.dtype), high, low


@triton.jit
def _finish_output(targets: Bundle, cells: Tile, scores: Tile, valid: Tile, sums: Bundle) -> None:
    _, kink, out = targets
    high, low, _inverse = _normalised_factors(kink, scores, valid, sums)
    _store_vectors(out, cells, valid, high[:, None] * sums[0] + low[:, None] * sums[2])


@triton.jit
def _finish_queries(targets: Bundle, cells: Tile, scores: Tile, valid: Tile, sums: Bundle) -> None:
    """Store each query's gradient, and note its 1 / Z and g · out for the keys."""
    _, kink, grad, notes, grad_queries = targets
    incoming = _load_vectors(grad, cells, valid).to(scores.dtype)
    high, low, inverse = _normalised_factors(kink, scores, valid, sums)
    above, below = tl.sum(incoming * sums[0], 1), tl.sum(incoming * sums[2], 1)
    gradient = (1 - kink[1]) * high * low * (above * sums[3] - below * sums[1])
    tl.store(grad_queries[0] + cells * grad_queries[1], gradient, valid)
    tl.store(notes + 2 * cells, inverse, valid)
    tl.store(notes + 2 * cells + 1, high * above + low * below, valid)


@triton.jit
def _read_queries(sources: Bundle, cells: Tile, scores: Tile, valid: Tile) -> tuple[Tile, Tile, Tile, Tile]:
    _, kink, grad, notes = sources
    vectors = _load_vectors(grad, cells, valid)
    high, low = _query_factors(kink, tl.where(valid, scores, 0.0))
    inverse, along_out = tl.load(notes + 2 * cells, valid, 0.0), tl.load(notes + 2 * cells + 1, valid, 0.0)
    return vectors, -along_out, high * inverse, low * inverse


@triton.jit
def _finish_keys(targets: Bundle, cells: Tile, scores: Tile, valid: Tile, sums: Bundle) -> None:
    _, kink, values, grad_keys, grad_values = targets
    own = _load_vectors(values, cells, valid).to(scores.dtype)
    high, low = _key_factors(kink, scores, valid)
    _store_vectors(grad_values, cells, valid, high[:, None] * sums[0] + low[:, None] * sums[2])
    above, below = tl.sum(own * sums[0], 1) + sums[1], tl.sum(own * sums[2], 1) + sums[3]
    tl.store(grad_keys[0] + cells * grad_keys[1], high * above + kink[1] * low * below, valid)


@triton.jit
def self_relation_forward(
    out: Pointer, out_strides: Ints, order: Pointer, ranked: Pointer,
    queries: Pointer, query_strides: Ints, keys: Pointer, key_strides: Ints,
    values: Pointer, value_strides: Ints, heads: Scalar, count: Scalar,
    SLOPE: tl.constexpr, WIDTH: tl.constexpr, ALIGN: tl.constexpr, TILES: tl.constexpr,
    ACC: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    a, b = head_start(queries, query_strides, heads, 1), head_start(keys, key_strides, heads, 1)
    v = _head_vectors(values, value_strides, heads, WIDTH, TILES[2], ALIGN)
    result = _head_vectors(out, out_strides, heads, WIDTH, TILES[2], ALIGN)
    kink = _kink(b, count, SLOPE, ACC)
    split_sums(
        _read_keys, (b, kink, v), _finish_output, (a, kink, result),
        count, order, ranked, True, TILES, ACC, OPERAND, PRECISION,
    )  # fmt: skip


@triton.jit
def self_relation_backward(
    grad: Pointer, grad_strides: Ints, grad_queries: Pointer, grad_query_strides: Ints,
    grad_keys: Pointer, grad_key_strides: Ints, grad_values: Pointer, grad_value_strides: Ints,
    notes: Pointer, order: Pointer, ranked: Pointer,
    queries: Pointer, query_strides: Ints, keys: Pointer, key_strides: Ints,
    values: Pointer, value_strides: Ints, heads: Scalar, count: Scalar,
    SLOPE: tl.constexpr, WIDTH: tl.constexpr, ALIGN: tl.constexpr, TILES: tl.constexpr,
    ACC: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    a, b = head_start(queries, query_strides, heads, 1), head_start(keys, key_strides, heads, 1)
    da = head_start(grad_queries, grad_query_strides, heads, 1)
    db = head_start(grad_keys, grad_key_strides, heads, 1)
    v = _head_vectors(values, value_strides, heads, WIDTH, TILES[2], ALIGN)
    g = _head_vectors(grad, grad_strides, heads, WIDTH, TILES[2], ALIGN)
    dv = _head_vectors(grad_values, grad_value_strides, heads, WIDTH, TILES[2], ALIGN)
    notes += tl.program_id(0).to(tl.int64) * 2 * count
    kink = _kink(b, count, SLOPE, ACC)
    split_sums(
        _read_keys, (b, kink, v), _finish_queries, (a, kink, g, notes, da),
        count, order, ranked, True, TILES, ACC, OPERAND, PRECISION,
    )  # fmt: skip
    tl.debug_barrier()
    split_sums(
        _read_queries, (a, kink, g, notes), _finish_keys, (b, kink, v, db, dv),
        count, order, ranked, False, TILES, ACC, OPERAND, PRECISION,
    )  # fmt: skip


def prefers_sorting(cells: int, width: int, half: bool) -> bool:
    """Which form runs, judged by instruction counts. Tests and the crossover sweep replace this function."""
    return cells > (128 if half else 32) or width > 64


class Tiles(NamedTuple):
    rows: int
    inner: int  # tiled: the sources in a tile; sorted: the consecutive steps that a thread takes
    lanes: int
    warps: int


def choose_tiles(sorts: bool, cells: int, width: int, half: bool, align: int) -> Tiles:
    """The largest tiles that stay in registers, when a thread loads `align` values at once."""
    lanes = power_of_two(width)
    if sorts:
        warps = 2 if cells * lanes <= 16_384 and lanes <= 128 else 8
        rows = min(power_of_two(2 * cells), 4 * max(32 * warps * align // lanes, 1))
        return Tiles(rows, min(rows, 4), lanes, warps)
    lanes = max(lanes, 16)
    if half and align == 8 and lanes <= 64 and cells > 32:
        return Tiles(128, 64, lanes, 8)
    return Tiles(32, 16, lanes, 4 if lanes <= 32 else 8)


def _shared_half(*tensors: Tensor) -> torch.dtype | None:
    dtype = tensors[0].dtype
    return dtype if dtype in _HALVES and all(tensor.dtype == dtype for tensor in tensors) else None


def _operand(queries: Tensor, keys: Tensor, values: Tensor) -> tl.dtype:
    """What the tiled form multiplies in: a half type only if every result is rounded to it anyway."""
    half = _shared_half(queries, keys, values)
    # The interpreter cannot multiply in bfloat16.
    if half is None or (INTERPRETED and half == torch.bfloat16):
        return accumulator(queries, keys, values)[1]
    return _HALVES[half]


def _alignment(*tensors: Tensor) -> int:
    """How many values of a cell's vector one access can move, in all of these tensors."""
    align = math.gcd(16 // tensors[0].element_size(), tensors[0].shape[3])
    for tensor in tensors:
        *outer, inner = tensor.stride()
        align = math.gcd(align, *outer) if inner == 1 else 1
    return align


def _merge(queries: Tensor, keys: Tensor) -> list[Tensor]:
    """The order and values of each head's `[queries, -keys]`, ascending. In a tie, queries go first."""
    batch, heads, cells = keys.shape
    if cells > _LONGEST_SORTED_IN_REGISTERS or accumulator(queries, keys)[0] == torch.float64:
        # Adding to zero leaves no -0, which a radix sort may put before +0.
        ranked, order = torch.cat([0 + queries, 0 - keys], 2).contiguous().sort(dim=2, stable=True)
        return [order, ranked]
    half = _shared_half(queries, keys)
    order = keys.new_empty((batch, heads, 2 * cells), dtype=torch.int16)
    ranked = keys.new_empty((batch, heads, 2 * cells), dtype=half or torch.float32)
    size = power_of_two(2 * cells)
    launch(
        merge_scores, batch * heads, queries, queries.stride(), keys, keys.stride(),
        order, ranked, heads, cells,
        BITS=tl.int16 if half else tl.int32, PACKED=tl.int32 if half else tl.int64,
        SIZE=size, num_warps=max(size // 512, 1),
        maxnreg=128,  # left to choose, the assembler may spill to stay at 64
    )  # fmt: skip
    return [order, ranked]


def _run(
    kernel: Any, leading: list[Any], merged: list[Tensor], vectors: list[Tensor],
    queries: Tensor, keys: Tensor, values: Tensor, slope: float,
) -> None:  # fmt: skip
    """Launch either kernel. `vectors` are its other tensors with the shape of `values`."""
    batch, heads, cells, width = values.shape
    operand = _operand(queries, keys, values)
    align = _alignment(values, *vectors)
    tiles = choose_tiles(bool(merged), cells, width, operand.primitive_bitwidth == 16, align)
    launch(
        kernel, batch * heads, *leading, *(merged or (None, None)),
        queries, queries.stride(), keys, keys.stride(), values, values.stride(), heads, cells,
        SLOPE=slope, WIDTH=width, ALIGN=align, TILES=tiles[:3], num_warps=tiles.warps, num_stages=1,
        ACC=accumulator(queries, keys, values)[1], OPERAND=operand,
        PRECISION=dot_precision() if operand == tl.float32 else "ieee",
    )  # fmt: skip


def forward(keep: bool, queries: Tensor, keys: Tensor, values: Tensor, slope: float) -> list[Tensor]:
    _, _, cells, width = values.shape
    half = _shared_half(queries, keys, values) is not None
    merged = _merge(queries, keys) if prefers_sorting(cells, width, half) else []
    out = torch.empty_like(values)
    _run(self_relation_forward, [out, out.stride()], merged, [out], queries, keys, values, slope)
    return [out, *merged] if keep else [out]


def backward(
    grad: Tensor, kept: list[Tensor], needs: list[bool],
    queries: Tensor, keys: Tensor, values: Tensor, slope: float,
) -> list[Tensor | None]:  # fmt: skip
    grads = [torch.empty_like(tensor) for tensor in (queries, keys, values)]
    notes = keys.new_empty((*keys.shape, 2), dtype=accumulator(queries, keys, values)[0])
    leading = [part for tensor in (grad, *grads) for part in (tensor, tensor.stride())]
    _run(self_relation_backward, [*leading, notes], kept, [grad, grads[2]], queries, keys, values, slope)
    return [gradient if needed else None for gradient, needed in zip(grads, needs, strict=True)]
