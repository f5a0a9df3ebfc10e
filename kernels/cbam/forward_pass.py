"""CBAM's forward kernel; `__init__.py` describes it.

Maxima here may swallow NaN: the mean beside each carries it to the gate.
"""

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar
from .parts import (
    FORWARD_SLOTS,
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
def _pool_pixels(x: Pointer, strides: Ints, target: Pointer, own: Region, PLAN: tl.constexpr) -> None:
    for first_channel in range(own.first_channel, own.end_channel, PLAN.wide_channels):
        channel = first_channel + tl.arange(0, PLAN.wide_channels)
        total = tl.full((PLAN.wide_pixels, PLAN.wide_channels), 0, target.dtype.element_ty)
        peak = total - float("inf")
        # This pass waits on main memory, so it keeps two tiles in flight.
        for first_pixel in range(own.first_pixel, own.end_pixel, 2 * PLAN.wide_pixels):
            for half in tl.static_range(2):
                pixel = first_pixel + half * PLAN.wide_pixels + tl.arange(0, PLAN.wide_pixels)
                value, inside = read(x, strides, pixel, channel, own, total.dtype)
                total += value
                peak = tl.where(inside, tl.maximum(peak, value), peak)
        mean = tl.sum(total, 0) / own.pixels
        store_pair(target, PLAN.channels, channel, own.end_channel, mean, tl.max(peak, 0))


@triton.jit
def _reduce(
    weight: Pointer, strides: Ints, pooled: Pointer, target: Pointer, own: Region, PLAN: tl.constexpr
) -> None:
    for first_unit in range(0, PLAN.hidden, PLAN.mlp_units):
        unit = first_unit + tl.arange(0, PLAN.mlp_units)
        of_mean, of_peak = project(
            weight, strides[0], strides[1], unit, PLAN.hidden,
            pooled, PLAN.channels, own.first_channel, own.end_channel, PLAN.mlp_channels,
        )  # fmt: skip
        store_pair(target, PLAN.hidden, unit, PLAN.hidden, of_mean, of_peak)


@triton.jit
def _expand(weight: Pointer, strides: Ints, kept: Vectors, own: Region, PLAN: tl.constexpr) -> None:
    for first_channel in range(own.first_channel, own.end_channel, PLAN.mlp_channels):
        channel = first_channel + tl.arange(0, PLAN.mlp_channels)
        of_mean, of_peak = project(
            weight, strides[0], strides[1], channel, own.end_channel,
            kept.unit, PLAN.hidden, 0, PLAN.hidden, PLAN.mlp_units, RELU=True,
        )  # fmt: skip
        gain = tl.sigmoid(of_mean + of_peak) + PLAN.residual
        tl.store(kept.channel + 2 * PLAN.channels + channel, gain, channel < own.end_channel)


@triton.jit
def _pool_channels(
    x: Pointer, strides: Ints, kept: Vectors, target: Pointer, own: Region, PLAN: tl.constexpr
) -> None:
    for first_pixel in range(own.first_pixel, own.end_pixel, PLAN.tall_pixels):
        pixel = first_pixel + tl.arange(0, PLAN.tall_pixels)
        total = tl.full((PLAN.tall_pixels, PLAN.tall_channels), 0, target.dtype.element_ty)
        peak = total - float("inf")
        for first_channel in range(own.first_channel, own.end_channel, PLAN.tall_channels):
            channel = first_channel + tl.arange(0, PLAN.tall_channels)
            value, inside = read(x, strides, pixel, channel, own, total.dtype)
            gated = value * channel_slot(kept.channel, 2, channel, own, PLAN)
            total += gated
            peak = tl.where(inside, tl.maximum(peak, gated), peak)
        store_pair(
            target, own.pixels, pixel, own.end_pixel, tl.sum(total, 1) / PLAN.channels, tl.max(peak, 1)
        )


@triton.jit
def _gate_pixels(weight: Pointer, strides: Ints, summary: Pointer, own: Region, PLAN: tl.constexpr) -> None:
    _, column, _ = tap_places(PLAN)
    mean_taps, peak_taps = read_taps(weight, strides, summary.dtype.element_ty, PLAN)
    for first_pixel in range(own.first_pixel, own.end_pixel, PLAN.conv_pixels):
        pixel = conv_pixels(first_pixel, PLAN)
        means, peaks = window(summary, pixel, own, 1, PLAN), window(summary + own.pixels, pixel, own, 1, PLAN)
        gain = tl.sigmoid(sum_taps(means * mean_taps + peaks * peak_taps)) + PLAN.residual
        tl.store(summary + 2 * own.pixels + pixel + column, gain, (pixel < own.end_pixel) & (column == 0))


@triton.jit
def _apply(
    x: Pointer,
    x_strides: Ints,
    out: Pointer,
    out_strides: Ints,
    kept: Vectors,
    own: Region,
    PLAN: tl.constexpr,
) -> None:
    for first_channel in range(own.first_channel, own.end_channel, PLAN.wide_channels):
        channel = first_channel + tl.arange(0, PLAN.wide_channels)
        channel_gain = channel_slot(kept.channel, 2, channel, own, PLAN)
        for first_pixel in range(own.first_pixel, own.end_pixel, PLAN.wide_pixels):
            pixel = first_pixel + tl.arange(0, PLAN.wide_pixels)
            value, _ = read(x, x_strides, pixel, channel, own, channel_gain.dtype)
            pixel_gain = pixel_slot(kept.pixel, 2, pixel, own)
            target, inside = locate(out, out_strides, pixel, channel, own)
            tl.store(target, value * channel_gain * pixel_gain, inside)


@triton.jit(do_not_specialize=["width", "pixels"])
def cbam_forward(
    x: Pointer, x_strides: Ints, out: Pointer, out_strides: Ints, vectors: Pointer, shares: Pointer,
    reduce_weight: Pointer, reduce_strides: Ints, expand_weight: Pointer, expand_strides: Ints,
    spatial_weight: Pointer, spatial_strides: Ints, width: Scalar, pixels: Scalar, span: Scalar,
    STAGE: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    own = owned_region(width, pixels, span, STAGE, PLAN)
    kept = owned_vectors(vectors, own, FORWARD_SLOTS, PLAN)
    share = owned_vectors(shares, own, FORWARD_SLOTS, PLAN)
    MLP_STAGE: tl.constexpr = 1 if PLAN.by_pixel else 0
    if STAGE is None or STAGE == 0:
        _pool_pixels(x, x_strides, share.channel if PLAN.by_pixel else kept.channel, own, PLAN)
    if STAGE is None or STAGE == MLP_STAGE:
        if PLAN.by_pixel:
            combine(kept.channel, share.channel, PLAN.channels, own, FORWARD_SLOTS[0], MAXIMUM=True)
        tl.debug_barrier()
        target = share.unit if PLAN.by_channel else kept.unit
        _reduce(reduce_weight, reduce_strides, kept.channel, target, own, PLAN)
    if STAGE is None or STAGE == 1:
        if PLAN.by_channel:
            combine(kept.unit, share.unit, PLAN.hidden, own, 2, MAXIMUM=False)
        tl.debug_barrier()
        _expand(expand_weight, expand_strides, kept, own, PLAN)
        tl.debug_barrier()
        _pool_channels(x, x_strides, kept, share.pixel if PLAN.by_channel else kept.pixel, own, PLAN)
    if STAGE is None or STAGE == 2:
        if PLAN.by_channel:
            combine(kept.pixel, share.pixel, own.pixels, own, FORWARD_SLOTS[1], MAXIMUM=True)
        tl.debug_barrier()
        _gate_pixels(spatial_weight, spatial_strides, kept.pixel, own, PLAN)
        tl.debug_barrier()
        _apply(x, x_strides, out, out_strides, kept, own, PLAN)
