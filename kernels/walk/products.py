"""A step's products of a few rows with a matrix, from memory to memory.

`rows` is (first, stride, count). `out` is float32, and holds that many rows of `outputs` values.

On the matrix units the weights are the tall operand, so the rows are padded to only 16. Exact float32
has no matrix instruction. There each tile of weights is loaded once and multiplied only by the rows that
exist, 32 entries at a time, so that widths such as 160 and 192 are not padded either.
"""

import triton
import triton.language as tl

from ..common import INTERPRETED, Pointer, Scalar, Tile

_INTERPRETED = tl.constexpr(INTERPRETED)


@triton.jit
def product(
    out: Pointer, rows: tl.tuple, weight: Pointer, outputs: Scalar,
    LENGTH: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """`rows` times the transpose of `weight` (outputs, LENGTH). A tile has at most TILE weights."""
    if PRECISION == "ieee":
        _scalar_product(out, rows, weight, outputs, LENGTH, LENGTH, 1)
    else:
        DEPTH: tl.constexpr = max(triton.next_power_of_2(LENGTH), 16) if LENGTH <= 256 else 128
        _matrix_product(out, rows, weight, outputs, LENGTH, LENGTH, 1, min(TILE // DEPTH, 128), DEPTH)


@triton.jit
def product_backward(
    out: Pointer, rows: tl.tuple, weight: Pointer, OUTPUTS: tl.constexpr,
    LENGTH: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """`rows` times `weight` (LENGTH, OUTPUTS)."""
    if PRECISION == "ieee":
        _scalar_product(out, rows, weight, OUTPUTS, LENGTH, 1, OUTPUTS)
    else:
        SPAN: tl.constexpr = max(triton.next_power_of_2(OUTPUTS), 16)
        _matrix_product(out, rows, weight, OUTPUTS, LENGTH, 1, OUTPUTS, SPAN, min(TILE // SPAN, 128))


@triton.jit
def within(start: Scalar, inner: Tile, LENGTH: tl.constexpr, SPAN: tl.constexpr) -> Tile:
    """`start + inner < LENGTH`, in a form that the compiler drops if the spans fit exactly."""
    return inner < SPAN if LENGTH % SPAN == 0 else start + inner < LENGTH


@triton.jit
def _matrix_product(
    out: Pointer, rows: tl.tuple, weight: Pointer, outputs: Scalar, LENGTH: tl.constexpr,
    OUTPUT_STRIDE: tl.constexpr, INNER_STRIDE: tl.constexpr, SPAN: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Tiles of SPAN outputs by DEPTH entries. The compiler prefetches along the inner loop that repeats."""
    output, inner, row = tl.arange(0, SPAN)[:, None], tl.arange(0, DEPTH)[None, :], tl.arange(0, 16)[None, :]
    if LENGTH <= DEPTH:
        operand = _operand(rows, 0, LENGTH, DEPTH)
    for first in range(0, outputs, SPAN):
        at = weight + tl.cast(first, tl.int64) * OUTPUT_STRIDE
        offsets, present = output * OUTPUT_STRIDE + inner * INNER_STRIDE, output < outputs - first
        total = tl.zeros((SPAN, 16), tl.float32)
        if LENGTH <= DEPTH:
            total = _dot(tl.load(at + offsets, present & (inner < LENGTH), 0.0), operand, total)
        else:
            for start in range(0, LENGTH, DEPTH):
                inside = present & within(start, inner, LENGTH, DEPTH)
                tile = tl.load(at + start * INNER_STRIDE + offsets, inside, 0.0)
                total = _dot(tile, _operand(rows, start, LENGTH, DEPTH), total)
        tl.store(out + first + (row * outputs + output), total, present & (row < rows[2]))


@triton.jit
def _dot(first: Tile, second: Tile, total: Tile) -> Tile:
    if _INTERPRETED:  # which cannot multiply bfloat16
        first, second = first.to(tl.float32), second.to(tl.float32)
    return tl.dot(first, second, total, input_precision="tf32")


@triton.jit
def _operand(rows: tl.tuple, start: Scalar, LENGTH: tl.constexpr, DEPTH: tl.constexpr) -> Tile:
    """`DEPTH` entries of each row, as 16 columns."""
    first, stride, count = rows
    row, inner = tl.arange(0, 16)[:, None], tl.arange(0, DEPTH)[None, :]
    at = first + start + row.to(tl.int64) * stride + inner
    return tl.trans(tl.load(at, (row < count) & within(start, inner, LENGTH, DEPTH), 0.0))


@triton.jit
def _scalar_product(
    out: Pointer, rows: tl.tuple, weight: Pointer, outputs: Scalar,
    LENGTH: tl.constexpr, OUTPUT_STRIDE: tl.constexpr, INNER_STRIDE: tl.constexpr,
) -> None:  # fmt: skip
    """All the weights of `SPAN` outputs stay in registers while the rows pass by."""
    SPAN: tl.constexpr = 128 if LENGTH <= 256 else 32  # at most 128 registers a thread
    first_row, stride, count = rows
    output, inner = tl.arange(0, SPAN)[:, None], tl.arange(0, 32)[None, :]
    for first in tl.range(0, outputs, SPAN, num_stages=1):
        at = (
            weight
            + tl.cast(first, tl.int64) * OUTPUT_STRIDE
            + (output * OUTPUT_STRIDE + inner * INNER_STRIDE)
        )
        present = output < outputs - first
        tiles = ()
        for start in tl.static_range(0, LENGTH, 32):
            tiles += (tl.load(at + start * INNER_STRIDE, present & within(start, inner, LENGTH, 32), 0.0),)
        for row in tl.range(count, num_stages=1):
            entries = first_row + tl.cast(row, tl.int64) * stride + inner
            total = tl.zeros((SPAN, 32), tl.float32)
            for start in tl.static_range(0, LENGTH, 32):
                total += tiles[start // 32] * tl.load(entries + start, within(start, inner, LENGTH, 32), 0.0)
            tl.store(out + (row * outputs + first) + output, tl.sum(total, 1, keep_dims=True), present)
