"""CBAM's backward kernels; `__init__.py` describes them.

Ties are found by comparing x' with its saved maximum. That is exact because x' is a lone product of
two loaded values, x and the saved gain, which leaves a compiler no multiply-add to contract.
"""

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, Tile
from .parts import (
    BACKWARD_SLOTS,
    FORWARD_SLOTS,
    TAPS,
    Region,
    Vectors,
    channel_slot,
    combine,
    conv_pixels,
    locate,
    owned_region,
    owned_vectors,
    pixel_slot,
    project,
    read,
    read_taps,
    store_pair,
    sum_taps,
    tap_places,
    window,
)


@triton.jit
def _through_sigmoid(grad: Tile, gains: Pointer, index: Tile, end: Scalar, PLAN: tl.constexpr) -> Tile:
    gate = tl.load(gains + index, index < end, 0.0) - PLAN.residual
    return grad * gate * (1.0 - gate)


@triton.jit
def _sum_channels(
    x: Pointer, x_strides: Ints, grad: Pointer, grad_strides: Ints, kept: Vectors, target: Pointer,
    own: Region, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """For each pixel: the gradient of its gate's logit, and how many channels hold its maximum."""
    for first_pixel in range(own.first_pixel, own.end_pixel, PLAN.tall_pixels):
        pixel = first_pixel + tl.arange(0, PLAN.tall_pixels)
        peak = pixel_slot(kept.pixel, 1, pixel, own)
        total = tl.full((PLAN.tall_pixels, PLAN.tall_channels), 0, peak.dtype)
        ties = tl.zeros_like(total)
        for first_channel in range(own.first_channel, own.end_channel, PLAN.tall_channels):
            channel = first_channel + tl.arange(0, PLAN.tall_channels)
            value, inside = read(x, x_strides, pixel, channel, own, peak.dtype)
            incoming, _ = read(grad, grad_strides, pixel, channel, own, peak.dtype)
            gated = value * channel_slot(kept.channel, 2, channel, own, PLAN)
            total += incoming * gated
            ties += tl.where(inside & (gated == peak), 1.0, 0.0)
        logit = _through_sigmoid(tl.sum(total, 1), kept.pixel + 2 * own.pixels, pixel, own.end_pixel, PLAN)
        store_pair(target, own.pixels, pixel, own.end_pixel, logit, tl.sum(ties, 1))


@triton.jit
def _record_field(records: Pointer, field: Tile, pixel: Tile, own: Region, PLAN: tl.constexpr) -> Pointer:
    """A pixel's record is its gain, its maximum, and the gradient of a value without and with that maximum.

    Where a warp covers few pixels, a record's fields are adjacent, so that one load serves all four.
    """
    return records + (pixel * 4 + field if PLAN.wide_pixels < 64 else field * own.pixels + pixel)


@triton.jit
def _unconvolve(
    weight: Pointer, strides: Ints, kept: Pointer, grads: Pointer, records: Pointer, tap_share: Pointer,
    own: Region, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """The owned pixels' records, and their share of the 7×7 kernels' gradient. Both read the same windows."""
    row, column, exists = tap_places(PLAN)
    mean_taps, peak_taps = read_taps(weight, strides, kept.dtype.element_ty, PLAN)
    of_mean_taps = tl.full((PLAN.conv_rows, PLAN.conv_pixels, 8), 0, kept.dtype.element_ty)
    of_peak_taps = tl.zeros_like(of_mean_taps)
    for first_pixel in range(own.first_pixel, own.end_pixel, PLAN.conv_pixels):
        pixel = conv_pixels(first_pixel, PLAN)
        logits, inside = window(grads, pixel, own, -1, PLAN), pixel < own.end_pixel
        mean, peak = tl.load(kept + pixel, inside, 0.0), tl.load(kept + own.pixels + pixel, inside, 0.0)
        gain = tl.load(kept + 2 * own.pixels + pixel, inside, 0.0)
        ties = tl.load(grads + own.pixels + pixel, inside, 1.0)
        of_mean_taps += logits * mean
        of_peak_taps += logits * peak
        of_mean = sum_taps(logits * mean_taps) / PLAN.channels
        of_both = of_mean + sum_taps(logits * peak_taps) / ties
        # All eight threads of a pixel now hold its record, and four store a field each.
        record = tl.where(
            column < 2, tl.where(column == 0, gain, peak), tl.where(column == 2, of_mean, of_both)
        )
        tl.store(_record_field(records, column, pixel, own, PLAN), record, inside & (column < 4))
    if own.first_channel == 0:
        tl.store(tap_share + row * 7 + column, tl.sum(of_mean_taps, 1, keep_dims=True), exists)
        tl.store(tap_share + 49 + row * 7 + column, tl.sum(of_peak_taps, 1, keep_dims=True), exists)
        if PLAN.conv_rows < 8:
            tap = tl.arange(0, 128)
            below_first = tap % 49 // 7 - 3 + (PLAN.conv_rows - 1) // 2
            tl.store(
                tap_share + tap, 0.0, (tap < TAPS) & ((below_first < 0) | (below_first >= PLAN.conv_rows))
            )


@triton.jit
def _gated_gradient(
    incoming: Tile, gated: Tile, pixel: Tile, records: Pointer, own: Region, PLAN: tl.constexpr
) -> Tile:
    """The gradient of x': through the product, the mean over channels and the maximum."""
    if PLAN.wide_pixels < 64:
        pixel = pixel[:, None, None]
        at = _record_field(records, tl.arange(0, 4)[None, None, :], pixel, own, PLAN)
        even, odd = tl.split(tl.reshape(tl.load(at, pixel < own.end_pixel, 0.0), (PLAN.wide_pixels, 1, 2, 2)))
        gain, of_mean = tl.split(even)
        peak, of_both = tl.split(odd)
    else:
        gain, peak = pixel_slot(records, 0, pixel, own), pixel_slot(records, 1, pixel, own)
        of_mean, of_both = pixel_slot(records, 2, pixel, own), pixel_slot(records, 3, pixel, own)
    return incoming * gain + tl.where(gated == peak, of_both, of_mean)


@triton.jit
def _sum_pixels(
    x: Pointer, x_strides: Ints, grad: Pointer, grad_strides: Ints, kept: Vectors, records: Pointer,
    target: Pointer, own: Region, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """For each channel: the gradient of its gate's logit, and how many pixels hold its maximum."""
    for first_channel in range(own.first_channel, own.end_channel, PLAN.wide_channels):
        channel = first_channel + tl.arange(0, PLAN.wide_channels)
        peak = channel_slot(kept.channel, 1, channel, own, PLAN)
        gain = channel_slot(kept.channel, 2, channel, own, PLAN)
        total = tl.full((PLAN.wide_pixels, PLAN.wide_channels), 0, peak.dtype)
        ties = tl.zeros_like(total)
        for first_pixel in range(own.first_pixel, own.end_pixel, PLAN.wide_pixels):
            pixel = first_pixel + tl.arange(0, PLAN.wide_pixels)
            value, inside = read(x, x_strides, pixel, channel, own, peak.dtype)
            incoming, _ = read(grad, grad_strides, pixel, channel, own, peak.dtype)
            total += value * _gated_gradient(incoming, value * gain, pixel, records, own, PLAN)
            ties += tl.where(inside & (value == peak), 1.0, 0.0)
        logit = _through_sigmoid(
            tl.sum(total, 0), kept.channel + 2 * PLAN.channels, channel, own.end_channel, PLAN
        )
        store_pair(target, PLAN.channels, channel, own.end_channel, logit, tl.sum(ties, 0))


@triton.jit
def _unexpand(
    weight: Pointer, strides: Ints, kept: Vectors, logits: Pointer, target: Pointer,
    own: Region, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    for first_unit in range(0, PLAN.hidden, PLAN.mlp_units):
        unit = first_unit + tl.arange(0, PLAN.mlp_units)
        grad, _ = project(
            weight, strides[1], strides[0], unit, PLAN.hidden,
            logits, 0, own.first_channel, own.end_channel, PLAN.mlp_channels,
        )  # fmt: skip
        of_mean = tl.where(tl.load(kept.unit + unit, unit < PLAN.hidden, 0.0) <= 0, 0.0, grad)
        of_peak = tl.where(tl.load(kept.unit + PLAN.hidden + unit, unit < PLAN.hidden, 0.0) <= 0, 0.0, grad)
        store_pair(target, PLAN.hidden, unit, PLAN.hidden, of_mean, of_peak)


@triton.jit
def _unreduce(weight: Pointer, strides: Ints, grads: Vectors, own: Region, PLAN: tl.constexpr) -> None:
    for first_channel in range(own.first_channel, own.end_channel, PLAN.mlp_channels):
        channel = first_channel + tl.arange(0, PLAN.mlp_channels)
        of_mean, of_peak = project(
            weight, strides[1], strides[0], channel, own.end_channel,
            grads.unit, PLAN.hidden, 0, PLAN.hidden, PLAN.mlp_units,
        )  # fmt: skip
        of_peak /= tl.load(grads.channel + PLAN.channels + channel, channel < own.end_channel, 1.0)
        target = grads.channel + 2 * PLAN.channels
        store_pair(target, PLAN.channels, channel, own.end_channel, of_mean / own.pixels, of_peak)


@triton.jit
def _apply(
    x: Pointer, x_strides: Ints, grad: Pointer, grad_strides: Ints, out: Pointer, out_strides: Ints,
    kept: Vectors, grads: Vectors, records: Pointer, own: Region, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    for first_channel in range(own.first_channel, own.end_channel, PLAN.wide_channels):
        channel = first_channel + tl.arange(0, PLAN.wide_channels)
        peak = channel_slot(kept.channel, 1, channel, own, PLAN)
        gain = channel_slot(kept.channel, 2, channel, own, PLAN)
        of_mean = channel_slot(grads.channel, 2, channel, own, PLAN)
        of_both = of_mean + channel_slot(grads.channel, 3, channel, own, PLAN)
        for first_pixel in range(own.first_pixel, own.end_pixel, PLAN.wide_pixels):
            pixel = first_pixel + tl.arange(0, PLAN.wide_pixels)
            value, _ = read(x, x_strides, pixel, channel, own, peak.dtype)
            incoming, _ = read(grad, grad_strides, pixel, channel, own, peak.dtype)
            direct = gain * _gated_gradient(incoming, value * gain, pixel, records, own, PLAN)
            target, inside = locate(out, out_strides, pixel, channel, own)
            tl.store(target, direct + tl.where(value == peak, of_both, of_mean), inside)


@triton.jit(do_not_specialize=["width", "pixels"])
def cbam_backward(
    x: Pointer, x_strides: Ints, grad: Pointer, grad_strides: Ints, out: Pointer, out_strides: Ints,
    saved: Pointer, vectors: Pointer, shares: Pointer, records: Pointer, tap_shares: Pointer,
    reduce_weight: Pointer, reduce_strides: Ints, expand_weight: Pointer, expand_strides: Ints,
    spatial_weight: Pointer, spatial_strides: Ints, width: Scalar, pixels: Scalar, span: Scalar,
    STAGE: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    own = owned_region(width, pixels, span, STAGE, PLAN)
    kept = owned_vectors(saved, own, FORWARD_SLOTS, PLAN)
    grads = owned_vectors(vectors, own, BACKWARD_SLOTS, PLAN)
    share = owned_vectors(shares, own, BACKWARD_SLOTS, PLAN)
    program = own.sample * tl.num_programs(1) + own.part
    records += (program if PLAN.by_channel else own.sample) * 4 * own.pixels
    MLP_STAGE: tl.constexpr = 2 if PLAN.by_pixel else 1
    if STAGE is None or STAGE == 0:
        target = share.pixel if PLAN.by_channel else grads.pixel
        _sum_channels(x, x_strides, grad, grad_strides, kept, target, own, PLAN)
    if STAGE is None or STAGE == 1:
        if PLAN.by_channel:
            combine(grads.pixel, share.pixel, own.pixels, own, BACKWARD_SLOTS[1], MAXIMUM=False)
        tl.debug_barrier()
        tap_share = tap_shares + (program if PLAN.by_pixel else own.sample) * TAPS
        _unconvolve(spatial_weight, spatial_strides, kept.pixel, grads.pixel, records, tap_share, own, PLAN)
        tl.debug_barrier()
        target = share.channel if PLAN.by_pixel else grads.channel
        _sum_pixels(x, x_strides, grad, grad_strides, kept, records, target, own, PLAN)
    if STAGE is None or STAGE == MLP_STAGE:
        if PLAN.by_pixel:
            combine(grads.channel, share.channel, PLAN.channels, own, BACKWARD_SLOTS[0], MAXIMUM=False)
        tl.debug_barrier()
        target = share.unit if PLAN.by_channel else grads.unit
        _unexpand(expand_weight, expand_strides, kept, grads.channel, target, own, PLAN)
    if STAGE is None or STAGE == 2:
        if PLAN.by_channel:
            combine(grads.unit, share.unit, PLAN.hidden, own, 2, MAXIMUM=False)
        tl.debug_barrier()
        _unreduce(reduce_weight, reduce_strides, grads, own, PLAN)
        tl.debug_barrier()
        _apply(x, x_strides, grad, grad_strides, out, out_strides, kept, grads, records, own, PLAN)
