"""The attention GRU decoder under teacher forcing: all steps of all directions in one walk (see `walk`).

    query, held = [U, W_hh] h          given = table[id] + attend(query)          (see `additive_attention`)
    r, z = σ(given + held)             n = tanh(given + r held)                   h' = n + z (h - n)

`table` is each class's embedding times its weight. A program owns 1 or 8 rows of one direction. With width W,
attention A and N columns, a step in either pass reads (A + 3 W) (W + N rows) values from L2: 912 KiB
for 8 rows at W = A = 256 and N = 25 in bf16, and 562 KiB for one. The state is carried in float32.
The backward walk saves the gates' gradients, and each weight's gradient is a matrix product after it.

Five launches forward and seventeen backward, for any sizes. W and A are at most 256; float64 is not taken.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common import Ints, Pointer, Scalar, Tile, cdiv, launch
from ..walk import (
    four_products,
    load_for_all,
    load_four,
    multiply,
    owned_rows,
    plan,
    product,
    shaped_like,
    store_gates,
    tanh,
    widen_four,
)
from .additive_attention import attend, attend_backward, attended_backward

_COLUMNS_A_PROGRAM = 16
_SIZES = ["batch", "steps", "columns", "classes"]
_ID_STRIDES = ["direction_stride", "row_stride", "step_stride"]


@triton.jit
def advance(
    state: Tile, stored: tl.tuple, started: Scalar, ids: Tile, rows: Tile, live: Tile, operands: tl.tuple,
    scores: Pointer, columns: Scalar, classes: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr, SPLIT: tl.constexpr,
    STAGES: tl.constexpr, PRECISION: tl.constexpr,
) -> tuple[Tile, Tile, Tile, tuple[Tile, Tile, Tile, Tile]]:  # fmt: skip
    """One step from `state`, a copy of which is `stored`: the next state, log_sum, query and gates."""
    keys, projected, table, query_weight, score_weight, hidden_weight, hidden_bias = operands
    UNITS: tl.constexpr = state.shape[1]
    direction, units = tl.program_id(1), tl.arange(0, UNITS)[None, :]
    symbol = table + (direction * classes + ids.to(tl.int64)) * 3 * WIDTH + units
    inside = live & (units < WIDTH)
    symbol_reset, symbol_update = tl.load(symbol, inside, 0.0), tl.load(symbol + WIDTH, inside, 0.0)
    symbol_new = tl.load(symbol + 2 * WIDTH, inside, 0.0)
    query_weight += direction * ATTENTION * WIDTH
    query, reset, update, held = four_products(
        stored, query_weight, hidden_weight + direction * 3 * WIDTH * WIDTH, started,
        ATTENTION, WIDTH, state.shape[0], UNITS, DEPTH, PRECISION,
    )  # fmt: skip
    bias = hidden_bias + direction * 3 * WIDTH + units
    reset += symbol_reset.to(tl.float32) + load_for_all(bias, units < WIDTH, state)
    update += symbol_update.to(tl.float32) + load_for_all(bias + WIDTH, units < WIDTH, state)
    held += load_for_all(bias + 2 * WIDTH, units < WIDTH, state)
    seen = attend(
        query, rows, live, keys, projected, score_weight, scores, columns, ATTENTION, WIDTH, SPLIT, STAGES
    )
    reset, update = tl.sigmoid(reset + seen[0]), tl.sigmoid(update + seen[1])
    new = tanh(symbol_new.to(tl.float32) + seen[2] + reset * held)
    return new + update * (state - new), seen[3], query, (reset, update, new, held)


@triton.jit
def _read_ids(previous: Pointer, live: Tile, classes: Scalar) -> Tile:
    return tl.minimum(tl.maximum(tl.load(previous, live, 0), 0), classes - 1)


@triton.jit(do_not_specialize=_SIZES + _ID_STRIDES)
def attention_gru_forward(
    out: Pointer, hidden: Pointer, scores: Pointer, log_sums: Pointer, queries: Pointer, gates: Pointer,
    operands: tl.tuple, previous: Pointer, direction_stride: Scalar, row_stride: Scalar, step_stride: Scalar,
    batch: Scalar, steps: Scalar, columns: Scalar, classes: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, UNITS: tl.constexpr, ROWS: tl.constexpr,
    DEPTH: tl.constexpr, SPLIT: tl.constexpr, STAGES: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """`hidden` gets the state before each step. Without `gates`, nothing is kept for a backward pass."""
    first, owned, row = owned_rows(batch, ROWS)
    rows, live, apart = first + row, row < owned, steps.to(tl.int64)
    direction, units = tl.program_id(1).to(tl.int64), tl.arange(0, UNITS)[None, :]
    inside = live & (units < WIDTH)
    previous += direction * direction_stride + rows * row_stride
    state = tl.zeros((ROWS, UNITS), tl.float32)
    for step in tl.range(steps, num_stages=1, disable_licm=True):
        lead = (direction * batch + first) * steps + step
        now = lead + row * apart
        ids = _read_ids(previous + tl.cast(step, tl.int64) * step_stride, live, classes)
        tl.store(hidden + now * WIDTH + units, state, inside)
        tl.debug_barrier()
        state, log_sum, query, saved = advance(
            state, (hidden + lead * WIDTH, apart * WIDTH, owned), step > 0, ids, rows, live, operands,
            scores + now * columns, columns, classes, ATTENTION, WIDTH, DEPTH, SPLIT, STAGES, PRECISION,
        )  # fmt: skip
        tl.store(out + now * WIDTH + units, state, inside)
        if gates is not None:
            tl.store(log_sums + now, log_sum, live)
            tl.store(queries + now * ATTENTION + units, query, live & (units < ATTENTION))
            store_gates(gates + now * 4 * WIDTH + units, saved, inside, WIDTH)


@triton.jit(do_not_specialize=[*_SIZES, *_ID_STRIDES, "padded_classes"])
def attention_gru_backward(
    grad_given: Pointer, grad_held: Pointer, grad_queries: Pointer, grad_shares: Pointer, means: Pointer,
    one_hot: Pointer, padded_classes: Scalar, grad: Pointer, grad_strides: Ints,
    hidden: Pointer, scores: Pointer, log_sums: Pointer, queries: Pointer, gates: Pointer,
    keys: Pointer, projected: Pointer, query_weight: Pointer, score_weight: Pointer, hidden_weight: Pointer,
    previous: Pointer, direction_stride: Scalar, row_stride: Scalar, step_stride: Scalar,
    batch: Scalar, steps: Scalar, columns: Scalar, classes: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, UNITS: tl.constexpr, ROWS: tl.constexpr,
    DEPTH: tl.constexpr, SPLIT: tl.constexpr, STAGES: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    first, owned, row = owned_rows(batch, ROWS)
    rows, live, apart = first + row, row < owned, steps.to(tl.int64)
    direction, units = tl.program_id(1).to(tl.int64), tl.arange(0, UNITS)[None, :]
    inside, inside_query = live & (units < WIDTH), live & (units < ATTENTION)
    previous += direction * direction_stride + rows * row_stride
    grad += direction * grad_strides[0] + rows * grad_strides[1] + units.to(tl.int64) * grad_strides[3]
    hidden_weight += direction * 3 * WIDTH * WIDTH
    query_weight += direction * ATTENTION * WIDTH
    grad_state = tl.zeros((ROWS, UNITS), tl.float32)
    for undone in tl.range(steps, num_stages=1, disable_licm=True):
        step = (steps - 1 - undone).to(tl.int64)
        lead = (direction * batch + first) * steps + step
        now = lead + row * apart
        saved = load_four(gates + now * 4 * WIDTH + units, inside, WIDTH)
        state = tl.load(hidden + now * WIDTH + units, inside, 0.0)
        query = tl.load(queries + now * ATTENTION + units, inside_query, 0.0)
        incoming = tl.load(grad + step * grad_strides[2], inside, 0.0)
        log_sum = tl.load(log_sums + now, live, 0.0)
        ids = _read_ids(previous + step * step_stride, live, classes)
        tl.debug_barrier()
        grad_state += product(
            (grad_held + (lead + 1) * 3 * WIDTH, apart * 3 * WIDTH, owned), hidden_weight, WIDTH, undone > 0,
            3 * WIDTH, 1, WIDTH, ROWS, UNITS, DEPTH, PRECISION,
        )  # fmt: skip
        grad_state += product(
            (grad_queries + (lead + 1) * ATTENTION, apart * ATTENTION, owned), query_weight, WIDTH,
            undone > 0, ATTENTION, 1, WIDTH, ROWS, UNITS, DEPTH, PRECISION,
        )  # fmt: skip
        grad_state += incoming.to(tl.float32)
        reset, update, new, held = widen_four(saved)
        grad_new = grad_state * (1.0 - update) * (1.0 - new * new)
        grad_reset = grad_new * held * reset * (1.0 - reset)
        grad_update = grad_state * (state.to(tl.float32) - new) * update * (1.0 - update)
        grad_state *= update
        given = (grad_reset, grad_update, grad_new)
        store_gates(grad_given + now * 3 * WIDTH + units, given, inside, WIDTH)
        store_gates(
            grad_held + now * 3 * WIDTH + units, (grad_reset, grad_update, grad_new * reset), inside, WIDTH
        )
        grad_query, mean = attend_backward(
            given, query.to(tl.float32), log_sum, rows, live, keys, projected, score_weight,
            scores + now * columns, grad_shares + now * columns, columns, ATTENTION, WIDTH, SPLIT, STAGES,
        )  # fmt: skip
        tl.store(grad_queries + now * ATTENTION + units, grad_query, inside_query)
        tl.store(means + now, mean, live)
        tl.store(one_hot + now * padded_classes + ids, tl.full((ROWS, 1), 1.0, tl.float32), live)


def plan_decoder(query_weight: Tensor, batch: int, forward: bool) -> tuple[tuple[int, int], dict[str, Any]]:
    directions, attention, width = query_weight.shape
    grid, constants = plan(query_weight, batch, directions, width, max(width, attention), (1, 8), forward)
    # Each warp takes a column. Those tiles are half the size of the weights' or less, so twice as many fit.
    split, stages = 8 // constants["ROWS"], 2 * constants["num_stages"] - 1
    return grid, constants | {"ATTENTION": attention, "SPLIT": split, "STAGES": stages}


def prepare(columns: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The `operands` of `advance`, from contiguous tensors of one dtype."""
    embedding, key_weight, key_bias, query_weight, score_weight = weights[:5]
    context_weight, symbol_weight, input_bias, hidden_weight, hidden_bias = weights[5:]
    flat = columns.flatten(0, 1)
    keys = multiply(flat, key_weight.flatten(0, 1).T, key_bias.flatten())
    projected = multiply(flat, context_weight.flatten(0, 1).T)
    table = multiply(embedding, symbol_weight.mT, input_bias[:, None])
    return keys, projected, table, query_weight, score_weight, hidden_weight, hidden_bias


def forward(keep: bool, columns: Tensor, previous: Tensor, *arguments: Any) -> list[Tensor]:
    inputs, dtype = [columns, *arguments[:-1]], arguments[-1]
    cast = shaped_like(inputs, inputs, dtype)
    operands = prepare(cast[0], cast[1:])
    keys, projected, table, query_weight = operands[:4]
    (batch, count, width), walked = columns.shape, previous.shape
    out, hidden = columns.new_empty((*walked, width)), keys.new_empty((*walked, width))
    scores = keys.new_empty((*walked, count), dtype=torch.float32)
    saved = []
    if keep:
        queries, gates = (
            keys.new_empty((*walked, query_weight.shape[1])),
            keys.new_empty((*walked, 4 * width)),
        )
        saved = [scores.new_empty(walked), queries, gates]
    grid, constants = plan_decoder(query_weight, batch, forward=True)
    launch(
        attention_gru_forward, grid, out, hidden, scores, *(saved or (None, None, None)), operands,
        previous, *previous.stride(), batch, walked[2], count, table.shape[1], **constants,
    )  # fmt: skip
    return [out, hidden, scores, *saved, keys, projected, *cast] if keep else [out]


def backward(
    grad: Tensor, kept: list[Tensor], needs: list[bool], columns: Tensor, previous: Tensor, *arguments: Any
) -> list[Tensor | None]:
    hidden, scores, log_sums, queries, gates, keys, projected, cast_columns, embedding = kept[:9]
    key_weight, _, query_weight, score_weight, context_weight, symbol_weight, _, hidden_weight, _ = kept[9:]
    (batch, count, width), (directions, _, steps) = columns.shape, previous.shape
    classes, attention = embedding.shape[1], query_weight.shape[1]

    grad_given, grad_held = (keys.new_empty((directions, batch * steps, 3 * width)) for _ in range(2))
    grad_queries = keys.new_empty((directions, batch * steps, attention))
    grad_shares, means = torch.empty_like(scores), torch.empty_like(log_sums)
    # A product with this sums each class's gradient in a fixed order. Padding keeps it on the matrix units.
    one_hot = keys.new_zeros((directions, batch * steps, cdiv(classes, 8) * 8))
    grid, constants = plan_decoder(query_weight, batch, forward=False)
    launch(
        attention_gru_backward, grid, grad_given, grad_held, grad_queries, grad_shares, means,
        one_hot, one_hot.shape[2], grad, grad.stride(), hidden, scores, log_sums, queries, gates,
        keys, projected, query_weight, score_weight, hidden_weight,
        previous, *previous.stride(), batch, steps, count, classes, **constants,
    )  # fmt: skip

    grad_keys, grad_projected = torch.empty_like(keys), torch.empty_like(projected)
    programs = batch * cdiv(count, _COLUMNS_A_PROGRAM)
    partial_sums = scores.new_empty((directions, programs, attention))
    launch(
        attended_backward, (programs, directions), grad_keys, grad_projected, partial_sums,
        keys, score_weight, queries, scores, log_sums, grad_shares, means, grad_given, batch, steps, count,
        ATTENTION=attention, WIDTH=width, UNITS=constants["UNITS"], COLUMNS=_COLUMNS_A_PROGRAM,
        PRECISION=constants["PRECISION"], num_warps=constants["num_warps"],
    )  # fmt: skip

    grads = [
        multiply(grad_projected, context_weight.flatten(0, 1)).addmm_(grad_keys, key_weight.flatten(0, 1))
    ]
    if any(needs[2:]):
        flat, states = cast_columns.flatten(0, 1), hidden.flatten(1, 2)
        grad_table = multiply(one_hot.mT, grad_given)[:, :classes]
        grads += [
            multiply(grad_table, symbol_weight),
            multiply(grad_keys.T, flat),
            grad_queries.sum(1, dtype=torch.float32),  # the keys' bias moves the sum as a query does
            multiply(grad_queries.mT, states),
            partial_sums.sum(1),
            multiply(grad_projected.T, flat),
            multiply(grad_table.mT, embedding),
            grad_table.sum(1, dtype=torch.float32),
            multiply(grad_held.mT, states),
            grad_held.sum(1, dtype=torch.float32),
        ]
    grad_columns, *grad_weights = shaped_like([columns, *arguments][: len(grads)], grads)
    return [grad_columns, None, *grad_weights]
