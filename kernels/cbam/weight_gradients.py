"""The last launch of CBAM's backward pass, which sums the weights' gradients over the batch."""

import triton
import triton.language as tl

from ..common import Pointer, Scalar, relu
from .parts import BACKWARD_SLOTS, FORWARD_SLOTS, TAPS, find_vectors

TAPS_A_PROGRAM = tl.constexpr(8)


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
