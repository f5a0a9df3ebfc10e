"""A bidirectional LSTM layer: one matrix product for all steps' inputs, then a walk (see `walk`).

    i, f, g, o = W_ih x_t + b_ih + W_hh h_{t-1} + b_hh
    c_t = σ(f) c_{t-1} + σ(i) tanh(g)         h_t = σ(o) tanh(c_t)

A program owns 1 to 16 rows of one direction. Each step, either way, it streams W_hh from L2: 4 H²
values, 512 KiB at H = 256 in bf16. For each row and step the forward walk reads 4 H values and writes 2 H,
and 5 H more for training; the backward walk reads 7 H and writes 4 H. h and c are carried in float32.

Four launches forward and six backward, for any length. H is at most 256; float64 is not taken.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .common import Ints, Pointer, Scalar, launch, only_if
from .walk import load_gates, owned_rows, plan, precision, store_gates, tanh, widen_four
from .walk.copies import copy_all, multiply, shaped_like
from .walk.products import product, product_backward


@triton.jit(do_not_specialize=["batch", "steps"])
def bilstm_forward(
    out: Pointer, gates: Pointer, hidden: Pointer, cells: Pointer, scratch: Pointer, weight: Pointer,
    batch: Scalar, steps: Scalar,
    WIDTH: tl.constexpr, UNITS: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """`hidden` gets the state before each step. Given `cells`, activations replace the inputs in `gates`."""
    first, owned, row = owned_rows(batch, ROWS)
    direction = tl.program_id(1)
    units = tl.arange(0, UNITS)[None, :]
    inside, row_stride = (row < owned) & (units < WIDTH), steps.to(tl.int64) * 2 * WIDTH
    single, fourfold = row * row_stride + units, row * 4 * row_stride + units
    weight += direction * 4 * WIDTH * WIDTH
    scratch += (direction * batch + first) * 4 * WIDTH
    state, cell = tl.zeros((ROWS, UNITS), tl.float32), tl.zeros((ROWS, UNITS), tl.float32)
    # One row leaves registers enough for the hoisted addresses.
    for step in tl.range(steps, num_stages=1, disable_licm=ROWS > 1):
        at = ((first * steps + tl.where(direction == 0, step, steps - 1 - step)) * 2 + direction) * WIDTH
        tl.store(hidden + at + single, state, inside)
        from_input = load_gates(gates + 4 * at + fourfold, inside, 4, WIDTH)
        tl.debug_barrier()
        if step > 0:
            product(scratch, (hidden + at, row_stride, owned), weight, 4 * WIDTH, WIDTH, TILE, PRECISION)
        tl.debug_barrier()
        from_state = load_gates(scratch + row * 4 * WIDTH + units, only_if(step > 0, inside), 4, WIDTH)
        input_gate, forget_gate, cell_gate, output_gate = widen_four(from_input)
        input_gate = tl.sigmoid(input_gate + from_state[0])
        forget_gate = tl.sigmoid(forget_gate + from_state[1])
        cell_gate = tanh(cell_gate + from_state[2])
        output_gate = tl.sigmoid(output_gate + from_state[3])
        cell = forget_gate * cell + input_gate * cell_gate
        state = output_gate * tanh(cell)
        tl.store(out + at + single, state, inside)
        if cells is not None:
            tl.store(cells + at + single, cell, inside)
            activations = (input_gate, forget_gate, cell_gate, output_gate)
            store_gates(gates + 4 * at + fourfold, activations, inside, WIDTH)


@triton.jit(do_not_specialize=["batch", "steps"])
def bilstm_backward(
    grad_gates: Pointer, scratch: Pointer, grad: Pointer, grad_strides: Ints, gates: Pointer, cells: Pointer,
    weight: Pointer, batch: Scalar, steps: Scalar,
    WIDTH: tl.constexpr, UNITS: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    first, owned, row = owned_rows(batch, ROWS)
    direction = tl.program_id(1)
    units = tl.arange(0, UNITS)[None, :]
    inside, row_stride = (row < owned) & (units < WIDTH), steps.to(tl.int64) * 2 * WIDTH
    single, fourfold = row * row_stride + units, row * 4 * row_stride + units
    weight += direction * 4 * WIDTH * WIDTH
    scratch += (direction * batch + first) * WIDTH
    grad += (first + row) * grad_strides[0] + (direction * WIDTH + units).to(tl.int64) * grad_strides[2]
    onward = (1 - 2 * direction) * 2 * WIDTH  # from a step's entries to those of the next one taken
    grad_cell = tl.zeros((ROWS, UNITS), tl.float32)
    for undone in tl.range(steps, num_stages=1, disable_licm=True):
        position = tl.where(direction == 0, steps - 1 - undone, undone).to(tl.int64)
        at = ((first * steps + position) * 2 + direction) * WIDTH
        saved = load_gates(gates + 4 * at + fourfold, inside, 4, WIDTH)
        cell = tl.load(cells + at + single, inside, 0.0)
        cell_before = tl.load(cells + (at - onward) + single, only_if(undone < steps - 1, inside), 0.0)
        grad_out = tl.load(grad + position * grad_strides[1], inside, 0.0)
        tl.debug_barrier()
        if undone > 0:
            later = (grad_gates + 4 * (at + onward), 4 * row_stride, owned)
            product_backward(scratch, later, weight, WIDTH, 4 * WIDTH, TILE, PRECISION)
        tl.debug_barrier()
        grad_state = tl.load(scratch + row * WIDTH + units, only_if(undone > 0, inside), 0.0)
        grad_state += grad_out.to(tl.float32)
        input_gate, forget_gate, cell_gate, output_gate = widen_four(saved)
        tanh_cell = tanh(cell)
        grad_cell += grad_state * output_gate * (1.0 - tanh_cell * tanh_cell)
        grads = (
            grad_cell * cell_gate * input_gate * (1.0 - input_gate),
            grad_cell * cell_before * forget_gate * (1.0 - forget_gate),
            grad_cell * input_gate * (1.0 - cell_gate * cell_gate),
            grad_state * tanh_cell * output_gate * (1.0 - output_gate),
        )
        store_gates(grad_gates + 4 * at + fourfold, grads, inside, WIDTH)
        grad_cell *= forget_gate


def _plan(hidden_weight: Tensor, batch: int) -> tuple[tuple[int, int], dict[str, Any]]:
    if precision(hidden_weight) == "ieee":
        return plan(hidden_weight, batch, (1, 4, 8), fill=True)
    return plan(hidden_weight, batch, (1, 8, 16), fill=False)


def forward(keep: bool, x: Tensor, *arguments: Any) -> list[Tensor]:
    *parameters, dtype = arguments
    batch, steps, inputs = x.shape
    width = parameters[1].shape[1]
    flat = x.new_empty((batch * steps, inputs), dtype=dtype)
    # Each kind of parameter, stacked by direction.
    stacks = [flat.new_empty((2, *parameter.shape)) for parameter in parameters[:4]]
    copy_all([flat, *(stack[direction] for direction in (0, 1) for stack in stacks)], [x, *parameters])
    input_weight, hidden_weight, input_bias, hidden_bias = stacks

    gates = multiply(flat, input_weight.flatten(0, 1).T, (input_bias + hidden_bias).flatten())
    out = x.new_empty((batch, steps, 2 * width))
    hidden = flat.new_empty((batch * steps, 2, width))
    cells = torch.empty_like(hidden, dtype=torch.float32) if keep else None
    scratch = flat.new_empty((2, batch, 4 * width), dtype=torch.float32)
    grid, constants = _plan(hidden_weight, batch)
    launch(bilstm_forward, grid, out, gates, hidden, cells, scratch, hidden_weight, batch, steps, **constants)
    return [out] if cells is None else [out, flat, input_weight, hidden_weight, gates, hidden, cells]


def backward(
    grad: Tensor, kept: list[Tensor], needs: list[bool], x: Tensor, *arguments: Any
) -> list[Tensor | None]:
    flat, input_weight, hidden_weight, gates, hidden, cells = kept
    batch, steps, _ = x.shape
    grad_gates, scratch = torch.empty_like(gates), cells.new_empty((2, batch, cells.shape[2]))
    grid, constants = _plan(hidden_weight, batch)
    launch(
        bilstm_backward, grid, grad_gates, scratch, grad, grad.stride(), gates, cells, hidden_weight,
        batch, steps, **constants,
    )  # fmt: skip

    grads = [multiply(grad_gates, input_weight.flatten(0, 1))]
    if any(needs[1:]):
        by_direction = grad_gates.unflatten(1, (2, -1))
        grad_input = multiply(grad_gates.T, flat).view(input_weight.shape)
        grad_hidden = multiply(by_direction.permute(1, 2, 0), hidden.transpose(0, 1))
        grad_bias = by_direction.sum(0, dtype=torch.float32)
        stacks = (grad_input, grad_hidden, grad_bias, grad_bias)
        grads += [stack[direction] for direction in (0, 1) for stack in stacks]
    return [*shaped_like([x, *arguments][: len(grads)], grads)]
