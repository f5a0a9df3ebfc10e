"""The decoder's attention, as parts of its walks, and the gradient of what it attends to.

    score_i = w · tanh(key_i + query)         gates = Σ_i softmax(score)_i projected_i

`projected` is each column times the GRU's context weight. Doing that before the walk takes the weight out
of every step, and leaves one pass over the columns a step, either way. `keys` and `projected` are
(batch, columns, directions, ...). A pass takes `SPLIT` columns of each row at a time, and keeps a running
softmax for each, so that warps meet only at its end.
"""

import torch
import triton
import triton.language as tl

from ..common import INTERPRETED, Pointer, Scalar, Tile
from ..walk import dot, load_for_all, tanh

_HAS_TANH_INSTRUCTION = tl.constexpr(not INTERPRETED and torch.version.hip is None)
# Finite, so that the difference of two is not NaN.
LOWEST = tl.constexpr(-1e30)


@triton.jit
def _squash(key: Tile, query: Tile) -> Tile:
    """tanh(key + query). The card's own tanh is twice as quick, and as good as a half-precision key."""
    x = key.to(tl.float32) + query
    if _HAS_TANH_INSTRUCTION and key.dtype.primitive_bitwidth == 16:
        x = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:
        x = tanh(x)
    return x


@triton.jit
def _read_columns(
    keys: Pointer, projected: Pointer, rows: Tile, column: Tile, columns: Scalar, present: Tile,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, UNITS: tl.constexpr,
) -> tuple[Tile, Tile, Tile, Tile]:  # fmt: skip
    units = tl.arange(0, UNITS)[None, None, :]
    at = (rows[None] * columns + column) * tl.num_programs(1) + tl.program_id(1)
    gates, inside = projected + at * 3 * WIDTH + units, present & (units < WIDTH)
    return (
        tl.load(keys + at * ATTENTION + units, present & (units < ATTENTION), 0.0),
        tl.load(gates, inside, 0.0).to(tl.float32),
        tl.load(gates + WIDTH, inside, 0.0).to(tl.float32),
        tl.load(gates + 2 * WIDTH, inside, 0.0).to(tl.float32),
    )


@triton.jit
def _score_weights(score_weight: Pointer, like: Tile, ATTENTION: tl.constexpr) -> Tile:
    units = tl.arange(0, like.shape[-1])[None, :]
    if len(like.shape) == 3:
        units = units[None]
    return load_for_all(score_weight + tl.program_id(1) * ATTENTION + units, units < ATTENTION, like)


@triton.jit
def attend(
    query: Tile, rows: Tile, live: Tile, keys: Pointer, projected: Pointer, score_weight: Pointer,
    scores: Pointer, columns: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, SPLIT: tl.constexpr, STAGES: tl.constexpr,
) -> tuple[Tile, Tile, Tile, Tile]:  # fmt: skip
    """The context's share of three gates, and the log of the softmax's sum. Stores each row's `scores`."""
    ROWS: tl.constexpr = query.shape[0]
    UNITS: tl.constexpr = query.shape[1]
    top, total = tl.full((SPLIT, ROWS, 1), LOWEST, tl.float32), tl.zeros((SPLIT, ROWS, 1), tl.float32)
    reset = tl.zeros((SPLIT, ROWS, UNITS), tl.float32)
    update, new = reset, reset
    weight = _score_weights(score_weight, reset, ATTENTION)
    for first in tl.range(0, columns, SPLIT, num_stages=STAGES):
        column = first + tl.arange(0, SPLIT)[:, None, None]
        present = live[None] & (column < columns)
        key, a, b, c = _read_columns(keys, projected, rows, column, columns, present, ATTENTION, WIDTH, UNITS)
        score = tl.sum(_squash(key, query[None]) * weight, 2, keep_dims=True)
        tl.store(scores[None] + column, score, present)
        score = tl.where(column < columns, score, LOWEST)
        higher = tl.maximum(top, score)
        fade, share = tl.exp(top - higher), tl.exp(score - higher)
        reset, update, new = reset * fade + share * a, update * fade + share * b, new * fade + share * c
        top, total = higher, total * fade + share
    highest = tl.max(top, 0)
    scale = tl.exp(top - highest[None])
    whole = tl.sum(total * scale, 0)
    scale /= whole[None]
    return (
        tl.sum(reset * scale, 0),
        tl.sum(update * scale, 0),
        tl.sum(new * scale, 0),
        highest + tl.log(whole),
    )


@triton.jit
def attend_backward(
    grad_gates: tl.tuple, query: Tile, log_sum: Tile, rows: Tile, live: Tile,
    keys: Pointer, projected: Pointer, score_weight: Pointer, scores: Pointer, grad_shares: Pointer,
    columns: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, SPLIT: tl.constexpr, STAGES: tl.constexpr,
) -> tuple[Tile, Tile]:  # fmt: skip
    """The query's gradient, and the mean under the softmax of `grad_shares`, which this stores."""
    ROWS: tl.constexpr = query.shape[0]
    UNITS: tl.constexpr = query.shape[1]
    mean = tl.zeros((SPLIT, ROWS, 1), tl.float32)
    pulled = tl.zeros((SPLIT, ROWS, UNITS), tl.float32)
    slopes = pulled
    for first in tl.range(0, columns, SPLIT, num_stages=STAGES):
        column = first + tl.arange(0, SPLIT)[:, None, None]
        present = live[None] & (column < columns)
        key, a, b, c = _read_columns(keys, projected, rows, column, columns, present, ATTENTION, WIDTH, UNITS)
        share = tl.where(present, tl.exp(tl.load(scores[None] + column, present, 0.0) - log_sum[None]), 0.0)
        grad_share = a * grad_gates[0][None] + b * grad_gates[1][None] + c * grad_gates[2][None]
        grad_share = tl.sum(grad_share, 2, keep_dims=True)
        tl.store(grad_shares[None] + column, grad_share, present)
        squashed = _squash(key, query[None])
        slope = share * (1.0 - squashed * squashed)
        # A score's gradient is share × (grad_share - mean). Two sums wait for the mean.
        pulled, slopes, mean = pulled + slope * grad_share, slopes + slope, mean + share * grad_share
    whole = tl.sum(mean, 0)
    weight = _score_weights(score_weight, pulled, ATTENTION)
    return tl.sum((pulled - slopes * whole[None]) * weight, 0), whole


@triton.jit(do_not_specialize=["batch", "steps", "columns"])
def attended_backward(
    grad_keys: Pointer, grad_projected: Pointer, grad_score_weight: Pointer,
    keys: Pointer, score_weight: Pointer, queries: Pointer, scores: Pointer, log_sums: Pointer,
    grad_shares: Pointer, means: Pointer, grad_given: Pointer, batch: Scalar, steps: Scalar, columns: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, UNITS: tl.constexpr, COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Sums over steps for `COLUMNS` columns of one row, after the walk; the weight's is a partial sum."""
    spans = tl.cdiv(columns, COLUMNS)
    row, direction = (tl.program_id(0) // spans).to(tl.int64), tl.program_id(1).to(tl.int64)
    column = tl.program_id(0) % spans * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    units = tl.arange(0, UNITS)[None, :]
    present = column < columns
    at = (row * columns + column) * tl.num_programs(1) + direction
    first_step = (direction * batch + row) * steps

    key = tl.load(keys + at * ATTENTION + units, present & (units < ATTENTION), 0.0)
    grad_key, grad_weight = tl.zeros((COLUMNS, UNITS), tl.float32), tl.zeros((COLUMNS, UNITS), tl.float32)
    for step in range(steps):
        now = first_step + step
        share = tl.exp(tl.load(scores + now * columns + column, present, LOWEST) - tl.load(log_sums + now))
        grad_score = share * (
            tl.load(grad_shares + now * columns + column, present, 0.0) - tl.load(means + now)
        )
        squashed = _squash(key, load_for_all(queries + now * ATTENTION + units, units < ATTENTION, key))
        grad_key += grad_score * (1.0 - squashed * squashed)
        grad_weight += grad_score * squashed
    grad_key *= _score_weights(score_weight, grad_key, ATTENTION)
    tl.store(grad_keys + at * ATTENTION + units, grad_key, present & (units < ATTENTION))
    partial = grad_score_weight + (direction * tl.num_programs(0) + tl.program_id(0)) * ATTENTION
    tl.store(partial + units, tl.sum(grad_weight, 0, keep_dims=True), units < ATTENTION)

    for gate in range(3):
        total = tl.zeros((COLUMNS, UNITS), tl.float32)
        for start in tl.range(0, steps, 16, num_stages=1):
            span = start + tl.arange(0, 16)
            when, taken = first_step + span, span < steps
            score = tl.load(scores + when[None, :] * columns + column, present & taken[None, :], LOWEST)
            shares = tl.exp(score - tl.load(log_sums + when, taken, 0.0)[None, :])
            grads = tl.load(
                grad_given + (when[:, None] * 3 + gate) * WIDTH + units, taken[:, None] & (units < WIDTH), 0.0
            )
            total = dot(shares.to(grads.dtype), grads, total, PRECISION)
        tl.store(grad_projected + (at * 3 + gate) * WIDTH + units, total, present & (units < WIDTH))
