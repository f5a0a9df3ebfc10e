"""CBAM's backward kernels; `__init__.py` describes them.

Ties are found by comparing x' with its saved maximum. That is exact because x' is a lone product of
two loaded values, x and the saved gain, which leaves a compiler no multiply-add to contract.
"""

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, Tile, relu
from .parts import (
    BACKWARD_SLOTS,
    FORWARD_SLOTS,
    Region,
    Vectors,
    channel_slot,
    combine,
    convolve,
    find_vectors,
    locate,
    neighbours,
    owned_region,
    owned_vectors,
    pixel_slot,
    project,
    read,
    store_pair,
)

TAPS = tl.constexpr(98)
TAPS_A_PROGRAM = tl.constexpr(8)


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
def _unconvolve(weight: Pointer, strides: Ints, grads: Pointer, own: Region, PLAN: tl.constexpr) -> None:
    for first_pixel in range(own.first_pixel, own.end_pixel, PLAN.conv_pixels):
        pixel = first_pixel + tl.arange(0, PLAN.conv_pixels)
        of_mean, of_peak = convolve(grads, grads, weight, strides, pixel, own, -1)
        of_peak /= tl.load(grads + own.pixels + pixel, pixel < own.end_pixel, 1.0)
        store_pair(grads + 2 * own.pixels, own.pixels, pixel, own.end_pixel, of_mean / PLAN.channels, of_peak)


@triton.jit
def _sum_taps(summary: Pointer, logits: Pointer, target: Pointer, own: Region) -> None:
    """The owned pixels' share of the 7×7 kernels' gradient."""
    tap = tl.arange(0, 64)
    down, across = (3 - tap // 7)[:, None], (3 - tap % 7)[:, None]
    of_mean = tl.zeros((64, 32), summary.dtype.element_ty)
    of_peak = tl.zeros_like(of_mean)
    for first_pixel in range(own.first_pixel, own.end_pixel, 32):
        pixel = first_pixel + tl.arange(0, 32)
        window = neighbours(logits, pixel, down, across, own)
        at, inside = summary + pixel[None, :], pixel[None, :] < own.end_pixel
        of_mean += window * tl.load(at, inside, 0.0)
        of_peak += window * tl.load(at + own.pixels, inside, 0.0)
    store_pair(target, 49, tap, 49, tl.sum(of_mean, 1), tl.sum(of_peak, 1))


@triton.jit
def _gated_gradient(
    incoming: Tile, gated: Tile, pixel: Tile, kept: Vectors, grads: Vectors, own: Region
) -> Tile:
    """The gradient of x': through the product, the mean over channels and the maximum."""
    direct = incoming * pixel_slot(kept.pixel, 2, pixel, own)
    is_peak = gated == pixel_slot(kept.pixel, 1, pixel, own)
    of_mean, of_peak = pixel_slot(grads.pixel, 2, pixel, own), pixel_slot(grads.pixel, 3, pixel, own)
    return direct + tl.where(is_peak, of_mean + of_peak, of_mean)


@triton.jit
def _sum_pixels(
    x: Pointer, x_strides: Ints, grad: Pointer, grad_strides: Ints, kept: Vectors, grads: Vectors,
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
            total += value * _gated_gradient(incoming, value * gain, pixel, kept, grads, own)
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
    kept: Vectors, grads: Vectors, own: Region, PLAN: tl.constexpr,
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
            direct = gain * _gated_gradient(incoming, value * gain, pixel, kept, grads, own)
            target, inside = locate(out, out_strides, pixel, channel, own)
            tl.store(target, direct + tl.where(value == peak, of_both, of_mean), inside)


@triton.jit
def cbam_backward(
    x: Pointer, x_strides: Ints, grad: Pointer, grad_strides: Ints, out: Pointer, out_strides: Ints,
    saved: Pointer, vectors: Pointer, shares: Pointer, tap_shares: Pointer,
    reduce_weight: Pointer, reduce_strides: Ints, expand_weight: Pointer, expand_strides: Ints,
    spatial_weight: Pointer, spatial_strides: Ints, size: Ints, STAGE: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    own = owned_region(size, STAGE, PLAN)
    kept = owned_vectors(saved, own, FORWARD_SLOTS, PLAN)
    grads = owned_vectors(vectors, own, BACKWARD_SLOTS, PLAN)
    share = owned_vectors(shares, own, BACKWARD_SLOTS, PLAN)
    MLP_STAGE: tl.constexpr = 2 if PLAN.by_pixel else 1
    if STAGE is None or STAGE == 0:
        target = share.pixel if PLAN.by_channel else grads.pixel
        _sum_channels(x, x_strides, grad, grad_strides, kept, target, own, PLAN)
    if STAGE is None or STAGE == 1:
        if PLAN.by_channel:
            combine(grads.pixel, share.pixel, own.pixels, own, BACKWARD_SLOTS, MAXIMUM=False)
        tl.debug_barrier()
        _unconvolve(spatial_weight, spatial_strides, grads.pixel, own, PLAN)
        if own.first_channel == 0:
            row = own.sample * tl.num_programs(1) + own.part if PLAN.by_pixel else own.sample
            _sum_taps(kept.pixel, grads.pixel, tap_shares + row * TAPS, own)
        tl.debug_barrier()
        target = share.channel if PLAN.by_pixel else grads.channel
        _sum_pixels(x, x_strides, grad, grad_strides, kept, grads, target, own, PLAN)
    if STAGE is None or STAGE == MLP_STAGE:
        if PLAN.by_pixel:
            combine(grads.channel, share.channel, PLAN.channels, own, BACKWARD_SLOTS, MAXIMUM=False)
        tl.debug_barrier()
        target = share.unit if PLAN.by_channel else grads.unit
        _unexpand(expand_weight, expand_strides, kept, grads.channel, target, own, PLAN)
    if STAGE is None or STAGE == 2:
        if PLAN.by_channel:
            combine(grads.unit, share.unit, PLAN.hidden, own, 2, MAXIMUM=False)
        tl.debug_barrier()
        _unreduce(reduce_weight, reduce_strides, grads, own, PLAN)
        tl.debug_barrier()
        _apply(x, x_strides, grad, grad_strides, out, out_strides, kept, grads, own, PLAN)


@triton.jit
def _reduce_taps(tap_shares: Pointer, out: Pointer, rows: Scalar) -> None:
    tap = tl.program_id(0) * TAPS_A_PROGRAM + tl.arange(0, TAPS_A_PROGRAM)
    total = tl.zeros((256, TAPS_A_PROGRAM), tap_shares.dtype.element_ty)
    for first_row in range(0, rows, 256):
        row = first_row + tl.arange(0, 256)[:, None].to(tl.int64)
        total += tl.load(tap_shares + row * TAPS + tap[None, :], (row < rows) & (tap < TAPS)[None, :], 0.0)
    tl.store(out + tap, tl.sum(total, 0), tap < TAPS)


@triton.jit(do_not_specialize=["batch", "parts"])
def cbam_weight_gradients(
    saved: Pointer, vectors: Pointer, tap_shares: Pointer,
    grad_reduce: Pointer, grad_expand: Pointer, grad_spatial: Pointer, batch: Scalar, parts: Scalar,
    PLAN: tl.constexpr, SAMPLES: tl.constexpr, UNITS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """The first programs sum the taps; each of the rest sums a block of both MLP matrices over the batch."""
    block = tl.program_id(0) - tl.cdiv(TAPS, TAPS_A_PROGRAM)
    if block < 0:
        _reduce_taps(tap_shares, grad_spatial, batch * parts if PLAN.by_pixel else batch)
    else:
        across = tl.cdiv(PLAN.channels, CHANNELS)
        unit = block // across * UNITS + tl.arange(0, UNITS)[:, None]
        channel = block % across * CHANNELS + tl.arange(0, CHANNELS)[None, :]
        of_reduce = tl.zeros((SAMPLES, UNITS, CHANNELS), saved.dtype.element_ty)
        of_expand = tl.zeros_like(of_reduce)
        for first_sample in range(0, batch, SAMPLES):
            sample = first_sample + tl.arange(0, SAMPLES)[:, None, None].to(tl.int64)
            kept = find_vectors(saved, sample, 0, batch, parts, 0, FORWARD_SLOTS, PLAN)
            grads = find_vectors(vectors, sample, 0, batch, parts, 0, BACKWARD_SLOTS, PLAN)
            units, channels = unit[None, :, :], channel[None, :, :]
            has_unit = (sample < batch) & (units < PLAN.hidden)
            has_channel = (sample < batch) & (channels < PLAN.channels)
            logit = tl.load(grads.channel + channels, has_channel, 0.0)
            for slot in tl.static_range(2):
                pooled = tl.load(kept.channel + slot * PLAN.channels + channels, has_channel, 0.0)
                of_reduce += pooled * tl.load(grads.unit + slot * PLAN.hidden + units, has_unit, 0.0)
                of_expand += logit * relu(tl.load(kept.unit + slot * PLAN.hidden + units, has_unit, 0.0))
        inside = (unit < PLAN.hidden) & (channel < PLAN.channels)
        tl.store(grad_reduce + unit.to(tl.int64) * PLAN.channels + channel, tl.sum(of_reduce, 0), inside)
        tl.store(grad_expand + channel.to(tl.int64) * PLAN.hidden + unit, tl.sum(of_expand, 0), inside)
