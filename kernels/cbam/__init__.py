"""Channel attention and then spatial attention, fused. With r = 1 for the residual form, else 0:

    x'  = x  (r + sigmoid(W1 relu(W0 mean_hw(x)) + W1 relu(W0 max_hw(x))))
    out = x' (r + sigmoid(conv7x7([mean_c(x'), max_c(x')])))

Each direction makes three passes over the map, with small vectors between them. Those vectors
(means, maxima and gates) are all that is saved; x' never reaches memory.

A small sample belongs to one program, and its later passes hit the cache: one launch forward and two
backward, the last of which sums the weights' gradients. Main memory sees x read and the output written,
then x and the incoming gradient read and x's gradient written: 5 maps in all.

A large sample is divided among programs, and each pass is a launch: three forward and four backward,
which move up to 11 maps. Dividing the pixels repeats the MLP in every part and dividing the channels
repeats the convolution, so the cheaper one is repeated. The batch size affects neither choice.

There are no atomics. A map has at most 2**28 pixels.
"""

from functools import lru_cache
from math import isqrt
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common import accumulator, cdiv, launch, map_strides, power_of_two
from .backward_pass import cbam_backward
from .forward_pass import cbam_forward
from .parts import BACKWARD_SLOTS, FORWARD_SLOTS, TAPS
from .weight_gradients import TAPS_A_PROGRAM, cbam_weight_gradients

# In values of the map and the MLP. Past the first, the samples in flight no longer fit in L2.
_LARGEST_WHOLE = 3 * 2**15
_VALUES_A_PART = 2**15
_WARPS = 8


class Plan(NamedTuple):
    """The kernels' constants."""

    channels: int
    hidden: int
    residual: int
    by_pixel: bool
    by_channel: bool
    wide_pixels: int  # the tile of a pass that runs along the pixels
    wide_channels: int
    tall_pixels: int  # and of one that runs along the channels
    tall_channels: int
    mlp_units: int
    mlp_channels: int
    conv_rows: int
    conv_pixels: int
    pixel_align: int  # of the pixel count, where vectors run along the pixels


class Layout(NamedTuple):
    plan: Plan
    size: tuple[int, int, int]  # width, pixels, and a part's span of the divided axis
    parts: int

    @property
    def stages(self) -> tuple[int | None, ...]:
        """None runs all three passes in one launch."""
        return (None,) if self.parts == 1 else (0, 1, 2)

    @property
    def registers(self) -> int | None:
        """A budget for two programs a multiprocessor, where ptxas would spill to fit a third."""
        return 128 if self.parts == 1 and self.plan.wide_channels > 128 else None

    @property
    def pixel_copies(self) -> int:
        """The length of a sample's vector over the pixels, with a copy for each part that covers them all."""
        return self.size[1] * (self.parts if self.plan.by_channel else 1)

    def buffers(
        self, like: Tensor, batch: int, slots: tuple[int, int], dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Room for what `find_vectors` lays out, and again for the parts' shares of it."""
        plan, parts = self.plan, self.parts
        channels = plan.channels * (parts if plan.by_pixel else 1)
        length = slots[0] * channels + slots[1] * self.pixel_copies + 2 * plan.hidden * parts
        vectors = like.new_empty(batch * length, dtype=dtype)
        return vectors, vectors if parts == 1 else torch.empty_like(vectors)


@lru_cache(256)
def _layout(
    channels: int, height: int, width: int, hidden: int, channels_last: bool, residual: bool
) -> Layout:
    pixels = height * width
    work = channels * (pixels + 2 * hidden)
    by_pixel = 2 * channels * hidden <= TAPS.value * pixels
    axis = pixels if by_pixel else channels
    # Every part reads every other's shares, so their number grows only as a square root.
    parts = 1 if work <= _LARGEST_WHOLE else min(cdiv(work, _VALUES_A_PART), max(isqrt(axis) // 2, 1))
    span = 16 * cdiv(axis, 16 * parts) if by_pixel else power_of_two(max(cdiv(axis, parts), 16))
    parts = cdiv(axis, span)
    own_pixels = power_of_two(min(span, pixels) if by_pixel else pixels)
    own_channels = power_of_two(channels if by_pixel else min(span, channels))
    # A vector that an inner loop reads stays shorter than the thread count: Triton then loads it
    # in the tile's own layout, where a longer one sends the whole tile through shared memory.
    if channels_last:
        wide_channels, tall_pixels = (
            min(own_channels, 512),
            min(own_pixels, 4096 // min(own_channels, 64), 128),
        )
        wide = min(own_pixels, 4096 // wide_channels, 128), wide_channels
        tall = tall_pixels, min(own_channels, 4096 // tall_pixels, 128)
    else:  # unaligned rows are read a value at a time, each with an address of its own
        tall_pixels = min(own_pixels, 128)
        wide = tall = tall_pixels, min(own_channels, 2048 // tall_pixels, 128)
    conv = min(power_of_two(2 * height - 1), 8), min(max(own_pixels, 32), 64)
    plan = Plan(
        channels, hidden, int(residual), by_pixel and parts > 1, not by_pixel and parts > 1,
        *wide, *tall, min(power_of_two(hidden), 32), min(own_channels, 128),
        *conv, 1 if channels_last or pixels % 16 else 16,
    )  # fmt: skip
    return Layout(plan, (width, pixels, span), parts)


def _strides(tensor: Tensor) -> tuple[int, ...]:
    return map_strides(tensor.shape, tensor.stride())


def _prepare(x: Tensor, weights: tuple[Tensor, ...], residual: bool) -> tuple[Layout, list[Any]]:
    """The layout, and the trailing arguments that both directions take."""
    _, channels, height, width = x.shape
    hidden = weights[0].shape[0]
    layout = _layout(int(channels), int(height), int(width), int(hidden), bool(x.stride(1) == 1), residual)
    return layout, [*(item for weight in weights for item in (weight, weight.stride())), *layout.size]


def forward(
    keep: bool,
    x: Tensor,
    reduce_weight: Tensor,
    expand_weight: Tensor,
    spatial_weight: Tensor,
    residual: bool,
) -> list[Tensor]:
    weights = reduce_weight, expand_weight, spatial_weight
    layout, shared = _prepare(x, weights, residual)
    batch, out = x.shape[0], torch.empty_like(x)
    vectors, shares = layout.buffers(x, batch, FORWARD_SLOTS.value, accumulator(x, *weights)[0])
    for stage in layout.stages:
        launch(
            cbam_forward, (batch, layout.parts), x, _strides(x), out, _strides(out), vectors, shares, *shared,
            stage, layout.plan, num_warps=_WARPS, maxnreg=layout.registers,
        )  # fmt: skip
    return [out, vectors] if keep else [out]


def backward(
    grad: Tensor, kept: list[Tensor], needs: list[bool],
    x: Tensor, reduce_weight: Tensor, expand_weight: Tensor, spatial_weight: Tensor, residual: bool,
) -> list[Tensor | None]:  # fmt: skip
    weights = reduce_weight, expand_weight, spatial_weight
    layout, shared = _prepare(x, weights, residual)
    (saved,), plan, batch, grad_x = kept, layout.plan, x.shape[0], torch.empty_like(x)
    vectors, shares = layout.buffers(x, batch, BACKWARD_SLOTS.value, saved.dtype)
    records = saved.new_empty((batch, layout.pixel_copies, 4))
    tap_shares = saved.new_empty((batch * (layout.parts if plan.by_pixel else 1), TAPS.value))
    for stage in layout.stages:
        launch(
            cbam_backward, (batch, layout.parts),
            x, _strides(x), grad, _strides(grad), grad_x, _strides(grad_x),
            saved, vectors, shares, records, tap_shares, *shared, stage, plan,
            num_warps=_WARPS, maxnreg=layout.registers,
        )  # fmt: skip
    if not any(needs[1:]):
        return [grad_x]
    grad_weights = [weight.new_empty(weight.shape) for weight in weights]
    # Narrow blocks give a small MLP enough programs; wide ones spare a large MLP rereading the vectors.
    units, channels = min(plan.mlp_units, 8), 8 if plan.channels <= 512 else 32
    blocks = cdiv(plan.hidden, units) * cdiv(plan.channels, channels)
    launch(
        cbam_weight_gradients, cdiv(TAPS.value, TAPS_A_PROGRAM.value) + blocks,
        saved, vectors, tap_shares, *grad_weights, batch, layout.parts,
        plan, 4096 // (units * channels), units, channels, num_warps=_WARPS,
    )  # fmt: skip
    return [grad_x, *grad_weights]
