"""The decoder's walk back through its steps, and the keys' gradient after it."""

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, only_if
from ..walk import load_gates, owned_rows, store_gates, widen_four
from ..walk.products import product_backward
from .additive_attention import activation, attend_backward, four_columns, grad_attention, keys_of, padded
from .forward_pass import ID_STRIDES, SIZES, read_ids


@triton.jit(do_not_specialize=["batch", "steps", "columns"])
def attention_gru_backward(
    grad_inputs: Pointer, grad_products: Pointer, grad_scores: Pointer, carried: Pointer, scratch: Pointer,
    grad: Pointer, grad_strides: Ints,
    hidden: Pointer, attention: Pointer, queries: Pointer, gates: Pointer,
    keys: Pointer, projected: Pointer, recurrent_weight: Pointer, score_weight: Pointer,
    batch: Scalar, steps: Scalar, columns: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, KEY_UNITS: tl.constexpr, UNITS: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Stores each step's gradients: of the input's gates, the products with the state, and the scores."""
    OUTPUTS: tl.constexpr = 3 * WIDTH + ATTENTION
    first, owned, row = owned_rows(batch, ROWS)
    direction, live = tl.program_id(1).to(tl.int64), row < owned
    units, key_units = tl.arange(0, UNITS)[None, :], tl.arange(0, KEY_UNITS)[None, :]
    inside, inside_query = live & (units < WIDTH), live & (key_units < ATTENTION)
    grad += (
        direction * grad_strides[0] + (first + row) * grad_strides[1] + units.to(tl.int64) * grad_strides[3]
    )
    recurrent_weight += direction * OUTPUTS * WIDTH
    carried += (direction * batch + first) * WIDTH
    grad_state = tl.zeros((ROWS, UNITS), tl.float32)
    for undone in tl.range(steps, num_stages=1, disable_licm=True):
        step = (steps - 1 - undone).to(tl.int64)
        lead = (direction * batch + first) * steps + step
        now = lead + row * steps
        saved = load_gates(gates + now * 4 * WIDTH + units, inside, 4, WIDTH)
        state = tl.load(hidden + now * WIDTH + units, inside, 0.0)
        grad_out = tl.load(grad + step * grad_strides[2], inside, 0.0)
        tl.debug_barrier()
        if undone > 0:
            later = (grad_products + (lead + 1) * OUTPUTS, steps.to(tl.int64) * OUTPUTS, owned)
            product_backward(carried, later, recurrent_weight, WIDTH, OUTPUTS, TILE, PRECISION)
        tl.debug_barrier()
        grad_state += tl.load(carried + row * WIDTH + units, only_if(undone > 0, inside), 0.0)
        grad_state += grad_out.to(tl.float32)
        reset, update, new, hidden_new = widen_four(saved)
        grad_new = grad_state * (1.0 - update) * (1.0 - new * new)
        grad_reset = grad_new * hidden_new * reset * (1.0 - reset)
        grad_update = grad_state * (state.to(tl.float32) - new) * update * (1.0 - update)
        grad_state *= update
        grad_input, grad_product = grad_inputs + now * 3 * WIDTH, grad_products + now * OUTPUTS
        store_gates(grad_input + units, (grad_reset, grad_update, grad_new), inside, WIDTH)
        store_gates(grad_product + units, (grad_reset, grad_update, grad_new * reset), inside, WIDTH)
        tl.debug_barrier()
        grad_weights = grad_attention(
            scratch + (direction * batch + first) * ROWS * columns,
            (grad_inputs + lead * 3 * WIDTH, steps.to(tl.int64) * 3 * WIDTH, owned),
            projected + (direction * batch + first) * columns * 3 * WIDTH,
            row, columns, 3 * WIDTH, TILE, PRECISION,
        )  # fmt: skip
        query = tl.load(queries + now * ATTENTION + key_units, inside_query, 0.0)
        tl.debug_barrier()
        grad_query = attend_backward(
            grad_scores + now * padded(columns), grad_weights, attention + now * padded(columns),
            query.to(tl.float32), keys_of(keys, first + row, columns, ATTENTION),
            score_weight + direction * ATTENTION, live, columns, ATTENTION,
        )  # fmt: skip
        tl.store(grad_product + 3 * WIDTH + key_units, grad_query, inside_query)


@triton.jit(do_not_specialize=[*SIZES, *ID_STRIDES, "padded_classes"])
def attention_keys_backward(
    grad_keys: Pointer, grad_score_weight: Pointer, grad_scores: Pointer, keys: Pointer, queries: Pointer,
    score_weight: Pointer, one_hot: Pointer, padded_classes: Scalar,
    previous: Pointer, direction_stride: Scalar, row_stride: Scalar, step_stride: Scalar,
    batch: Scalar, steps: Scalar, columns: Scalar, classes: Scalar,
    ATTENTION: tl.constexpr, KEY_UNITS: tl.constexpr,
) -> None:  # fmt: skip
    """One warp sums over steps for four columns of one row. The weight's gradient is a partial sum.

    A row's first program also marks that row's ids in `one_hot`, which saves a launch.
    """
    spans = tl.cdiv(columns, 4)
    row, direction = (tl.program_id(0) // spans).to(tl.int64), tl.program_id(1).to(tl.int64)
    first, units = tl.program_id(0) % spans * 4, tl.arange(0, KEY_UNITS)[None, :]
    inside, key_stride = units < ATTENTION, tl.num_programs(1) * ATTENTION
    at = (row * columns + first) * key_stride + direction * ATTENTION + units

    grad_weight = tl.zeros((1, KEY_UNITS), tl.float32)
    own_keys, totals = (), (grad_weight, grad_weight, grad_weight, grad_weight)
    for index in tl.static_range(4):
        own_keys += (tl.load(keys + at + index * key_stride, only_if(first + index < columns, inside), 0.0),)
    one_row = tl.zeros((1, 1), tl.int64)
    for step in range(steps):
        now = (direction * batch + row) * steps + step
        grads = four_columns(grad_scores + now * padded(columns) + first + one_row, one_row == 0)
        query, updated = tl.load(queries + now * ATTENTION + units, inside, 0.0).to(tl.float32), ()
        for index in tl.static_range(4):
            mixed = activation(own_keys[index], query)
            grad_weight += grads[index] * mixed
            updated += (totals[index] + grads[index] * (1.0 - mixed * mixed),)
        totals = updated

    weight = tl.load(score_weight + direction * ATTENTION + units, inside, 0.0).to(tl.float32)
    for index in tl.static_range(4):
        wanted = only_if(first + index < columns, inside)
        tl.store(grad_keys + at + index * key_stride, totals[index] * weight, wanted)
    partial = (direction * tl.num_programs(0) + tl.program_id(0)) * ATTENTION
    tl.store(grad_score_weight + partial + units, grad_weight, inside)

    if first == 0:
        previous += direction * direction_stride + row * row_stride
        for start in range(0, steps, 32):
            span = start + tl.arange(0, 32).to(tl.int64)
            ids = read_ids(previous + span * step_stride, span < steps, classes)
            marks = one_hot + ((direction * batch + row) * steps + span) * padded_classes + ids
            tl.store(marks, tl.full((32,), 1.0, tl.float32), span < steps)
