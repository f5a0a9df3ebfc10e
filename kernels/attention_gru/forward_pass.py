"""The decoder's step, and the walk over all steps under teacher forcing."""

import triton
import triton.language as tl

from ..common import Pointer, Scalar, Tile, only_if
from ..walk import load_gates, owned_rows, store_gates, tanh
from ..walk.products import product
from .additive_attention import add_context, keys_of, padded, store_scores, store_softmax

SIZES = ["batch", "steps", "columns", "classes"]
ID_STRIDES = ["direction_stride", "row_stride", "step_stride"]


@triton.jit
def read_ids(previous: Pointer, live: Tile, classes: Scalar) -> Tile:
    return tl.minimum(tl.maximum(tl.load(previous, live, 0), 0), classes - 1).to(tl.int32)


@triton.jit
def advance(
    state: Tile, stored: tl.tuple, started: Scalar, ids: Tile, live: Tile, operands: tl.tuple,
    products: Pointer, scores: Pointer, attention: tl.tuple, queries: Pointer,
    batch: Scalar, columns: Scalar, classes: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, KEY_UNITS: tl.constexpr, TILE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[Tile, tuple[Tile, Tile, Tile, Tile]]:  # fmt: skip
    """One step from `state`, whose copy `stored` is behind a barrier: the next state, and the gates.

    `products` and `scores` are scratch; a row of `scores` has the padded scores, and then their softmax.
    `attention` (rows, their length) and the rows of `queries` are written if they are given.
    """
    keys, projected, table, recurrent_weight, score_weight, hidden_bias = operands
    UNITS: tl.constexpr = state.shape[1]
    OUTPUTS: tl.constexpr = 3 * WIDTH + ATTENTION
    first, _, row = owned_rows(batch, state.shape[0])
    direction, units = tl.program_id(1).to(tl.int64), tl.arange(0, UNITS)[None, :]
    inside, lead = live & (units < WIDTH), direction * batch + first
    symbol = load_gates(table + (direction * classes + ids) * 3 * WIDTH + units, inside, 3, WIDTH)

    products += lead * OUTPUTS
    if started:
        weight = recurrent_weight + direction * OUTPUTS * WIDTH
        product(products, stored, weight, OUTPUTS, WIDTH, TILE, PRECISION)
    tl.debug_barrier()
    products += row * OUTPUTS
    query, has_query = products + 3 * WIDTH, only_if(started, live)
    scores += (lead + row) * 2 * padded(columns)
    keys, score_weight = keys_of(keys, first + row, columns, ATTENTION), score_weight + direction * ATTENTION
    store_scores(scores, keys, query, has_query, score_weight, live, columns, ATTENTION)
    if queries is not None:
        key_units = tl.arange(0, KEY_UNITS)[None, :]
        kept = tl.load(query + key_units, has_query & (key_units < ATTENTION), 0.0)
        tl.store(queries + key_units, kept, live & (key_units < ATTENTION))
    from_state = load_gates(products + units, has_query & (units < WIDTH), 3, WIDTH)
    bias = load_gates(
        tl.broadcast_to(hidden_bias + direction * 3 * WIDTH + units, state.shape), inside, 3, WIDTH
    )
    tl.debug_barrier()
    store_softmax(scores + padded(columns), attention, scores, live, columns)
    tl.debug_barrier()

    gates = (
        symbol[0].to(tl.float32) + from_state[0] + bias[0].to(tl.float32),
        symbol[1].to(tl.float32) + from_state[1] + bias[1].to(tl.float32),
        symbol[2].to(tl.float32),
    )
    projected += (lead + row) * columns * 3 * WIDTH
    reset, update, new = add_context(gates, projected, scores + padded(columns), live, columns, WIDTH)
    hidden_new = from_state[2] + bias[2].to(tl.float32)
    reset, update = tl.sigmoid(reset), tl.sigmoid(update)
    new = tanh(new + reset * hidden_new)
    return new + update * (state - new), (reset, update, new, hidden_new)


@triton.jit(do_not_specialize=SIZES + ID_STRIDES)
def attention_gru_forward(
    out: Pointer, hidden: Pointer, attention: Pointer, queries: Pointer, gates: Pointer,
    products: Pointer, scores: Pointer, operands: tl.tuple,
    previous: Pointer, direction_stride: Scalar, row_stride: Scalar, step_stride: Scalar,
    batch: Scalar, steps: Scalar, columns: Scalar, classes: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, KEY_UNITS: tl.constexpr, UNITS: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """`hidden` gets the state before each step. Without `gates`, nothing is kept for a backward pass."""
    first, owned, row = owned_rows(batch, ROWS)
    direction, units = tl.program_id(1).to(tl.int64), tl.arange(0, UNITS)[None, :]
    live = row < owned
    inside = live & (units < WIDTH)
    previous += direction * direction_stride + (first + row) * row_stride
    state = tl.zeros((ROWS, UNITS), tl.float32)
    for step in tl.range(steps, num_stages=1, disable_licm=True):
        lead = (direction * batch + first) * steps + step
        now = lead + row * steps
        ids = read_ids(previous + tl.cast(step, tl.int64) * step_stride, live, classes)
        tl.store(hidden + now * WIDTH + units, state, inside)
        tl.debug_barrier()
        state, saved = advance(
            state, (hidden + lead * WIDTH, steps.to(tl.int64) * WIDTH, owned), step > 0, ids, live, operands,
            products, scores,
            None if gates is None else (attention + now * padded(columns), padded(columns)),
            None if gates is None else queries + now * ATTENTION,
            batch, columns, classes, ATTENTION, WIDTH, KEY_UNITS, TILE, PRECISION,
        )  # fmt: skip
        tl.store(out + now * WIDTH + units, state, inside)
        if gates is not None:
            store_gates(gates + now * 4 * WIDTH + units, saved, inside, WIDTH)
