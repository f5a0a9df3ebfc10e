"""Batch norm's backward kernels; `__init__.py` describes them."""

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, Tile, only_if
from .parts import (
    Region,
    before_relu,
    owned_region,
    read,
    read_shares,
    read_vector,
    write,
    write_share,
)


@triton.jit
def _recall(
    moments: Pointer, weight: Pointer, bias: Pointer, steps: Ints, own: Region
) -> tuple[Tile, Tile, Tile, Tile]:
    """The forward pass's mean, inverse deviation, scale and shift."""
    ACC: tl.constexpr = moments.dtype.element_ty
    inverse_deviation = read_vector(moments + 2 * own.channels, 1, 0.0, own, ACC)
    scale = read_vector(weight, steps[0], 1.0, own, ACC) * inverse_deviation
    shift = read_vector(bias, steps[1], 0.0, own, ACC)
    return read_vector(moments, 1, 0.0, own, ACC), inverse_deviation, scale, shift


@triton.jit
def _through_relu(
    grad: Tile, centred: Tile, scale: Tile, shift: Tile, extra: Tile, RELU: tl.constexpr
) -> Tile:
    grad = grad.to(centred.dtype)
    return tl.where(before_relu(centred, scale, shift, extra) <= 0, 0.0, grad) if RELU else grad


@triton.jit(do_not_specialize=["batch"])
def norm_act_sums(
    x: Pointer, residual: Pointer, grad: Pointer, weight: Pointer, bias: Pointer, moments: Pointer,
    shares: Pointer, grad_residual: Pointer,
    x_strides: Ints, residual_strides: Ints, grad_strides: Ints, out_strides: Ints, steps: Ints,
    RELU: tl.constexpr, batch: Scalar, size: Ints, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    own = owned_region(batch, size, PLAN)
    ROWS: tl.constexpr = PLAN.rows if residual is None else PLAN.rows // 2  # three whole tiles would spill
    row = own.first_row + tl.arange(0, ROWS)
    # As in the forward kernel, each tile is asked for a step early.
    value, incoming = read(x, x_strides, row, own, PLAN), read(grad, grad_strides, row, own, PLAN)
    extra = read(residual, residual_strides, row, own, PLAN)
    mean, _, scale, shift = _recall(moments, weight, bias, steps, own)
    total = tl.full((ROWS, PLAN.channels), 0, mean.dtype)
    moment = tl.zeros_like(total)
    for first_row in range(own.first_row, own.end_row, ROWS):
        row = first_row + tl.arange(0, ROWS)
        next_value = read(x, x_strides, row + ROWS, own, PLAN)
        next_incoming = read(grad, grad_strides, row + ROWS, own, PLAN)
        next_extra = read(residual, residual_strides, row + ROWS, own, PLAN)
        centred = value.to(mean.dtype) - mean[None, :]
        passed = _through_relu(incoming, centred, scale, shift, extra, RELU)
        total += passed
        moment += passed * centred
        if grad_residual is not None:
            write(grad_residual, out_strides, row, passed, own, PLAN)
        value, incoming, extra = next_value, next_incoming, next_extra
    write_share(shares, tl.sum(total, 0), tl.sum(moment, 0), own)


@triton.jit(do_not_specialize=["batch"])
def norm_act_backward(
    x: Pointer, residual: Pointer, grad: Pointer, weight: Pointer, bias: Pointer, moments: Pointer,
    shares: Pointer, grad_x: Pointer, grad_weight: Pointer, grad_bias: Pointer,
    x_strides: Ints, residual_strides: Ints, grad_strides: Ints, out_strides: Ints, steps: Ints,
    TRAINING: tl.constexpr, RELU: tl.constexpr, batch: Scalar, size: Ints, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    own = owned_region(batch, size, PLAN)
    row = own.end_row - PLAN.rows + tl.arange(0, PLAN.rows)
    value, incoming = read(x, x_strides, row, own, PLAN), read(grad, grad_strides, row, own, PLAN)
    mean, inverse_deviation, scale, shift = _recall(moments, weight, bias, steps, own)
    if shares is not None:
        totals, products = read_shares(shares, own)
        of_bias, of_weight = tl.sum(totals, 0), tl.sum(products, 0) * inverse_deviation
        if grad_weight is not None:
            tl.store(grad_weight + own.channel, of_weight, only_if(tl.program_id(1) == 0, own.has_channel))
        if grad_bias is not None:
            tl.store(grad_bias + own.channel, of_bias, only_if(tl.program_id(1) == 0, own.has_channel))
        count = tl.maximum(own.rows, 1).to(mean.dtype)
        offset, slope = of_bias / count, of_weight * inverse_deviation / count

    # Counting up, since Triton 3.6 silently skips a loop whose step is `-PLAN.rows`.
    for done in range(0, own.end_row - own.first_row, PLAN.rows):
        row = own.end_row - done - PLAN.rows + tl.arange(0, PLAN.rows)
        extra = read(residual, residual_strides, row, own, PLAN)
        next_value = read(x, x_strides, row - PLAN.rows, own, PLAN)
        next_incoming = read(grad, grad_strides, row - PLAN.rows, own, PLAN)
        centred = value.to(mean.dtype) - mean[None, :]
        passed = _through_relu(incoming, centred, scale, shift, extra, RELU)
        if TRAINING:
            passed -= offset[None, :] + centred * slope[None, :]
        write(grad_x, out_strides, row, passed * scale[None, :], own, PLAN)
        value, incoming = next_value, next_incoming
