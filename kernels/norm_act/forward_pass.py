"""Batch norm's forward kernels; `__init__.py` describes them."""

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, Tile, only_if, relu
from .parts import (
    MAX_PARTS,
    Region,
    after_shares,
    before_relu,
    owned_region,
    read,
    read_shares,
    read_vector,
    write,
    write_share,
)


@triton.jit
def _merge(count: Tile, mean: Tile, squares: Tile, total: Scalar) -> tuple[Tile, Tile]:
    """Pool groups, one a row, each with its own mean and sum of squared deviations from it."""
    total = tl.maximum(total, 1).to(mean.dtype)
    estimate = tl.sum(count * mean, 0) / total
    apart = mean - estimate[None, :]
    # What rounding left in the estimate; without it a constant channel would not come out as zero.
    error = tl.sum(count * apart, 0) / total
    return estimate + error, relu(tl.sum(squares + count * apart * apart, 0) - total * error * error)


@triton.jit(do_not_specialize=["batch"])
def norm_act_moments(
    x: Pointer, shares: Pointer, batches: Pointer,
    strides: Ints, batch: Scalar, size: Ints, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    own = owned_region(batch, size, PLAN)
    LANES: tl.constexpr = PLAN.rows // 2
    mean = tl.full((LANES, PLAN.channels), 0, shares.dtype.element_ty)
    squares = tl.zeros_like(mean)
    count = tl.full((LANES, 1), 0, mean.dtype)
    for first_row in range(own.first_row, own.end_row, 4 * LANES):
        for step in tl.static_range(4):  # Welford's update in each lane, with four loads in flight
            row = first_row + step * LANES + tl.arange(0, LANES)
            value = read(x, strides, row, own, PLAN).to(mean.dtype)
            present = (row < own.end_row)[:, None]
            count += present.to(mean.dtype)
            apart = tl.where(present, value - mean, 0.0)
            mean += apart * (1.0 / tl.maximum(count, 1.0))
            squares += apart * (value - mean)
    part_mean, part_squares = _merge(count, mean, squares, own.end_row - own.first_row)
    write_share(shares, part_mean, part_squares, own)
    # A copy that all programs of the next launch can read, while one of them counts this batch.
    if batches is not None:  # noqa: SIM102
        if tl.program_id(0) + tl.program_id(1) == 0:
            tl.store(after_shares(shares, own), tl.load(batches) + 1)


@triton.jit
def _track(running: Pointer, stride: Scalar, latest: Tile, share: Scalar, own: Region) -> None:
    at, wanted = running + own.channel.to(tl.int64) * stride, only_if(own.rows > 0, own.has_channel)
    tl.store(at, (1.0 - share) * tl.load(at, wanted, 0.0).to(latest.dtype) + share * latest, wanted)


@triton.jit(do_not_specialize=["batch"])
def norm_act_forward(
    x: Pointer, residual: Pointer, weight: Pointer, bias: Pointer, running_mean: Pointer,
    running_var: Pointer, batches: Pointer, out: Pointer, shares: Pointer, moments: Pointer, momentum: Scalar,
    x_strides: Ints, residual_strides: Ints, out_strides: Ints, steps: Ints,
    CUMULATIVE: tl.constexpr, EPS: tl.constexpr, RELU: tl.constexpr, ACC: tl.constexpr,
    batch: Scalar, size: Ints, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Uses the batch's `shares` if given. Only this launch writes to buffers, so a failure changes none."""
    own = owned_region(batch, size, PLAN)
    # Without a residual, one tile must hold all the bytes in flight.
    ROWS: tl.constexpr = 2 * PLAN.rows if residual is None else PLAN.rows
    row = own.end_row - ROWS + tl.arange(0, ROWS)
    # Each tile is asked for a step early: the first arrives while the statistics are pooled.
    value, extra = read(x, x_strides, row, own, PLAN), read(residual, residual_strides, row, own, PLAN)
    scale, shift = read_vector(weight, steps[0], 1.0, own, ACC), read_vector(bias, steps[1], 0.0, own, ACC)
    if shares is None:
        mean = read_vector(running_mean, steps[2], 0.0, own, ACC)
        variance = read_vector(running_var, steps[3], 1.0, own, ACC)
        unbiased = variance
    else:
        count = tl.minimum(
            tl.maximum(own.rows - tl.arange(0, MAX_PARTS).to(tl.int64) * own.span, 0), own.span
        )
        means, squares = read_shares(shares, own)
        mean, pooled = _merge(count.to(ACC)[:, None], means, squares, own.rows)
        variance, unbiased = (
            pooled / tl.maximum(own.rows, 1).to(ACC),
            pooled / tl.maximum(own.rows - 1, 1).to(ACC),
        )
    inverse_deviation = 1.0 / tl.sqrt(variance + EPS)
    scale *= inverse_deviation

    if tl.program_id(1) == 0:
        if moments is not None:
            tl.store(moments + own.channel, mean, own.has_channel)
            tl.store(moments + own.channels + own.channel, unbiased, own.has_channel)
            tl.store(moments + 2 * own.channels + own.channel, inverse_deviation, own.has_channel)
        if shares is not None and running_mean is not None:
            share = 1.0 / tl.load(after_shares(shares, own)) if CUMULATIVE else momentum
            _track(running_mean, steps[2], mean, share, own)
            _track(running_var, steps[3], unbiased, share, own)
            if tl.program_id(0) == 0:
                tl.store(batches, tl.load(batches) + 1)

    for done in range(0, own.end_row - own.first_row, ROWS):
        row = own.end_row - done - ROWS + tl.arange(0, ROWS)
        next_value = read(x, x_strides, row - ROWS, own, PLAN)
        next_extra = read(residual, residual_strides, row - ROWS, own, PLAN)
        result = before_relu(value.to(ACC) - mean[None, :], scale, shift, extra)
        write(out, out_strides, row, relu(result) if RELU else result, own, PLAN)
        value, extra = next_value, next_extra
