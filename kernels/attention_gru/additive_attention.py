"""The decoder's attention, as phases of its walks.

    score_i = w · tanh(key_i + query)         gates = Σ_i softmax(score)_i projected_i

`projected` is each column times the GRU's context weight. Doing that before the walk takes the weight out
of every step. `keys` is (batch, columns, directions, A), and `projected` (directions, batch, columns, 3 W).

Each way there are three phases. The first sums over the units of each column, and the second is the softmax.
In the third, each thread has its own units and sums over the columns, so threads need not meet.
Pointers are (ROWS, 1) tiles that lead each row, and `live` says which rows exist.
"""

import torch
import triton
import triton.language as tl

from ..common import INTERPRETED, Pointer, Scalar, Tile
from ..walk import THREADS, load_for_all, tanh
from ..walk.products import product, within

_HAS_TANH_INSTRUCTION = tl.constexpr(not INTERPRETED and torch.version.hip is None)
# Finite, so that the difference of two is not NaN.
LOWEST = tl.constexpr(-1e30)
# Rows of attention weights are this many columns apart, or a multiple, and are read in whole groups.
ALIGNMENT = tl.constexpr(16)


@triton.jit
def padded(columns: Scalar) -> Scalar:
    return tl.cdiv(columns, ALIGNMENT) * ALIGNMENT


@triton.jit
def activation(key: Tile, query: Tile) -> Tile:
    """tanh(key + query). The card's own tanh is twice as quick, and as good as a half-precision key."""
    x = key.to(tl.float32) + query
    if _HAS_TANH_INSTRUCTION and key.dtype.primitive_bitwidth == 16:
        x = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:
        x = tanh(x)
    return x


@triton.jit
def four_columns(at: Pointer, live: Tile) -> tuple[Tile, Tile, Tile, Tile]:
    """Four neighbouring values of each row, from one load."""
    values = tl.load(at + tl.arange(0, 4)[None, :], live, 0.0)
    even, odd = tl.split(tl.reshape(values, (at.shape[0], 2, 2)))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first[:, None], second[:, None], third[:, None], fourth[:, None]


@triton.jit
def add_to_softmax(top: Tile, total: Tile, logits: Tile) -> tuple[Tile, Tile]:
    """A running softmax in each place of a tile: the highest logit so far, and the sum relative to it."""
    higher = tl.maximum(top, logits)
    return higher, total * tl.exp(top - higher) + tl.exp(logits - higher)


@triton.jit
def finish_softmax(top: Tile, total: Tile) -> tuple[Tile, Tile]:
    """The same two values for each whole row."""
    highest = tl.max(top, 1, keep_dims=True)
    return highest, tl.sum(total * tl.exp(top - highest), 1, keep_dims=True)


@triton.jit
def keys_of(keys: Pointer, rows: Tile, columns: Scalar, ATTENTION: tl.constexpr) -> Pointer:
    """The first keys of these batch rows, for this program's direction."""
    return keys + (rows * columns * tl.num_programs(1) + tl.program_id(1)) * ATTENTION


@triton.jit
def store_scores(
    scores: Pointer, keys: Pointer, query: Pointer, has_query: Tile, score_weight: Pointer, live: Tile,
    columns: Scalar, ATTENTION: tl.constexpr,
) -> None:  # fmt: skip
    """The query is zero in rows without `has_query`."""
    # A thread loads 16 bytes at a time. Eight threads share a column, or four if that avoids padding.
    EACH: tl.constexpr = 128 // keys.dtype.element_ty.primitive_bitwidth
    SHARERS: tl.constexpr = 8 if ATTENTION % (8 * EACH) == 0 else 4
    COLUMNS: tl.constexpr = THREADS // SHARERS // live.shape[0]
    # Each part of the query and the weight serves this many tiles: 32 columns in all, or one tile.
    TILES: tl.constexpr = min(max(32 // COLUMNS, 1), 4)
    units, key_stride = (
        tl.arange(0, SHARERS * EACH)[None, None, :],
        tl.num_programs(1).to(tl.int64) * ATTENTION,
    )
    zeros = tl.zeros((live.shape[0], COLUMNS, SHARERS * EACH), tl.float32)
    for first in tl.range(0, columns, TILES * COLUMNS, num_stages=1):
        column = first + tl.arange(0, COLUMNS)[None, :]
        totals = (zeros, zeros, zeros, zeros)
        for start in tl.static_range(0, ATTENTION, SHARERS * EACH):
            inside, updated = within(start, units, ATTENTION, SHARERS * EACH), ()
            part = load_for_all(query[:, :, None] + start + units, has_query[:, :, None] & inside, zeros)
            weight = load_for_all(score_weight + start + units, inside, zeros)
            for tile in tl.static_range(TILES):
                own = column + tile * COLUMNS
                at, present = keys + own * key_stride, live & (own < columns)
                key = tl.load(at[:, :, None] + units + start, present[:, :, None] & inside, 0.0)
                updated += (totals[tile] + activation(key, part) * weight,)
            totals = updated
        # One store for all the tiles, since each store passes through shared memory.
        tiles = tl.arange(0, TILES)[None, None, :]
        sums = tl.zeros((live.shape[0], COLUMNS, TILES), tl.float32)
        for tile in tl.static_range(TILES):
            sums = tl.where(tiles == tile, tl.sum(totals[tile], 2, keep_dims=True), sums)
        each = column[:, :, None] + tiles * COLUMNS
        tl.store(scores[:, :, None] + each, sums, live[:, :, None] & (each < columns))


@triton.jit
def store_softmax(out: Pointer, copy: tl.tuple, scores: Pointer, live: Tile, columns: Scalar) -> None:
    """`out` gets whole padded rows. `copy` is None, or more rows and how many values each gets."""
    SPAN: tl.constexpr = THREADS // live.shape[0]
    top, total = (
        tl.full((live.shape[0], SPAN), LOWEST, tl.float32),
        tl.zeros((live.shape[0], SPAN), tl.float32),
    )
    for first in tl.range(0, columns, SPAN, num_stages=1):
        column = first + tl.arange(0, SPAN)[None, :]
        top, total = add_to_softmax(top, total, tl.load(scores + column, live & (column < columns), LOWEST))
    highest, whole = finish_softmax(top, total)
    for first in tl.range(0, columns, SPAN, num_stages=1):
        column = first + tl.arange(0, SPAN)[None, :]
        weights = tl.exp(tl.load(scores + column, live & (column < columns), LOWEST) - highest) / whole
        tl.store(out + column, weights, live & (column < padded(columns)))
        if copy is not None:
            tl.store(copy[0] + column, weights, live & (column < copy[1]))


@triton.jit
def add_context(
    gates: tl.tuple, projected: Pointer, weights: Pointer, live: Tile, columns: Scalar, WIDTH: tl.constexpr
) -> tuple[Tile, Tile, Tile]:
    """The three `gates`, plus the sum of the projected columns under the attention's padded `weights`."""
    GROUP: tl.constexpr = max(ALIGNMENT // live.shape[0], 4)  # enough columns to keep their loads in flight
    reset, update, new = gates
    units = tl.arange(0, reset.shape[1])[None, :]
    for first in tl.range(0, columns, GROUP, num_stages=1):
        group = projected + tl.cast(first, tl.int64) * 3 * WIDTH + units
        left = tl.where(live & (units < WIDTH), columns - first, 0)
        for four in tl.static_range(0, GROUP, 4):
            weight = four_columns(weights + first + four, live)
            for index in tl.static_range(4):
                at, inside = group + (four + index) * 3 * WIDTH, left > four + index
                reset += weight[index] * tl.load(at, inside, 0.0).to(tl.float32)
                update += weight[index] * tl.load(at + WIDTH, inside, 0.0).to(tl.float32)
                new += weight[index] * tl.load(at + 2 * WIDTH, inside, 0.0).to(tl.float32)
    return reset, update, new


@triton.jit
def grad_attention(
    scratch: Pointer, grad_gates: tl.tuple, projected: Pointer, row: Tile, columns: Scalar,
    GATES: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
) -> Pointer:  # fmt: skip
    """Stores the gradient of the attention weights in `scratch`, and returns where each row's is."""
    first, stride, count = grad_gates
    if PRECISION == "ieee":
        for index in tl.range(count, num_stages=1):
            each = tl.cast(index, tl.int64)
            out, own = scratch + each * columns, projected + each * columns * GATES
            product(out, (first + each * stride, stride, 1), own, columns, GATES, TILE, PRECISION)
        stored = scratch + row * columns
    else:
        # The matrix units pad the rows anyway, so every row meets the columns of all, in one stream.
        product(scratch, grad_gates, projected, count * columns, GATES, TILE, PRECISION)
        stored = scratch + row * (count + 1) * columns
    return stored


@triton.jit
def _softmax_backward(
    grad_scores: Pointer, grad_weights: Pointer, attention: Pointer, live: Tile, columns: Scalar
) -> None:
    SPAN: tl.constexpr = THREADS // live.shape[0]
    weighted = tl.zeros((live.shape[0], SPAN), tl.float32)
    total = weighted
    for first in tl.range(0, columns, SPAN, num_stages=1):
        column = first + tl.arange(0, SPAN)[None, :]
        weights = tl.load(attention + column, live & (column < columns), 0.0).to(tl.float32)
        weighted += weights * tl.load(grad_weights + column, live & (column < columns), 0.0)
        total += weights
    # Rounded weights do not add up to 1, and without the division a sharp peak would lose its gradient.
    mean = tl.sum(weighted, 1, keep_dims=True) / tl.where(live, tl.sum(total, 1, keep_dims=True), 1.0)
    for first in tl.range(0, columns, SPAN, num_stages=1):
        column = first + tl.arange(0, SPAN)[None, :]
        weights = tl.load(attention + column, live & (column < columns), 0.0).to(tl.float32)
        grads = weights * (tl.load(grad_weights + column, live & (column < columns), 0.0) - mean)
        tl.store(grad_scores + column, grads, live & (column < padded(columns)))


@triton.jit
def attend_backward(
    grad_scores: Pointer, grad_weights: Pointer, attention: Pointer, query: Tile, keys: Pointer,
    score_weight: Pointer, live: Tile, columns: Scalar, ATTENTION: tl.constexpr,
) -> Tile:  # fmt: skip
    """The query's gradient. It also stores `grad_scores`, in whole padded rows."""
    _softmax_backward(grad_scores, grad_weights, attention, live, columns)
    tl.debug_barrier()

    GROUP: tl.constexpr = max(ALIGNMENT // live.shape[0], 8)
    units, key_stride = tl.arange(0, query.shape[1])[None, :], tl.num_programs(1).to(tl.int64) * ATTENTION
    total = tl.zeros(query.shape, tl.float32)
    for first in tl.range(0, columns, GROUP, num_stages=1):
        left = tl.where(live & (units < ATTENTION), columns - first, 0)
        for four in tl.static_range(0, GROUP, 4):
            grads = four_columns(grad_scores + first + four, live)
            for index in tl.static_range(4):
                at = keys + (first + four + index) * key_stride + units
                mixed = activation(tl.load(at, left > four + index, 0.0), query)
                total += grads[index] * (mixed * mixed - 1.0)
    return -total * load_for_all(score_weight + units, units < ATTENTION, total)
