"""What the forward and backward CBAM kernels share: who owns what, and the small linear maps."""

from typing import NamedTuple

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, Tile, aligned, pixel_offsets, relu

# How many vectors are kept for the channels, and for the pixels. Each hidden unit has two.
FORWARD_SLOTS = tl.constexpr((3, 3))  # mean, maximum, gain (the gate, plus 1 in the residual form)
BACKWARD_SLOTS = tl.constexpr((4, 2))  # d(logit), ties, and for channels d(mean) and d(maximum) of one value
TAPS = tl.constexpr(98)
_OUTSIDE = tl.constexpr(-(2**30))  # three rows further on, a place is still outside any map


class Region(NamedTuple):
    """The part of one sample that a program owns, and the size of the whole map."""

    sample: Scalar
    part: Scalar
    first_channel: Scalar
    end_channel: Scalar
    first_pixel: Scalar
    end_pixel: Scalar
    width: Scalar
    pixels: Scalar


class Vectors(NamedTuple):
    """Where a program's vectors start. Slot k of each is k lengths further on."""

    channel: Pointer
    unit: Pointer
    pixel: Pointer


@triton.jit
def owned_region(
    width: Scalar, pixels: Scalar, span: Scalar, STAGE: tl.constexpr, PLAN: tl.constexpr
) -> Region:
    part, pixels = tl.program_id(1), aligned(pixels, PLAN.pixel_align)
    if STAGE == 1:  # start with what the launch before left in L2
        part = tl.num_programs(1) - 1 - part
    first_channel, end_channel, first_pixel, end_pixel = 0, PLAN.channels, 0, pixels
    if PLAN.by_channel:
        first_channel, end_channel = part * span, tl.minimum(part * span + span, PLAN.channels)
    if PLAN.by_pixel:
        first_pixel, end_pixel = part * span, tl.minimum(part * span + span, pixels)
    sample = tl.program_id(0).to(tl.int64)
    return Region(sample, part, first_channel, end_channel, first_pixel, end_pixel, width, pixels)


@triton.jit
def find_vectors(
    buffer: Pointer, sample: Tile, part: Scalar, batch: Scalar, parts: Scalar, pixels: Scalar,
    SLOTS: tl.constexpr, PLAN: tl.constexpr,
) -> Vectors:  # fmt: skip
    """Parts share the vectors of the axis that they divide, and each has its own copy of the others."""
    program, programs = sample * parts + part, batch.to(tl.int64) * parts
    units = buffer + (programs if PLAN.by_pixel else batch.to(tl.int64)) * (SLOTS[0] * PLAN.channels)
    return Vectors(
        buffer + (program if PLAN.by_pixel else sample) * (SLOTS[0] * PLAN.channels),
        units + program * (2 * PLAN.hidden),
        units + programs * (2 * PLAN.hidden) + (program if PLAN.by_channel else sample) * SLOTS[1] * pixels,
    )


@triton.jit
def owned_vectors(buffer: Pointer, own: Region, SLOTS: tl.constexpr, PLAN: tl.constexpr) -> Vectors:
    batch, parts = tl.num_programs(0), tl.num_programs(1)
    return find_vectors(buffer, own.sample, own.part, batch, parts, own.pixels, SLOTS, PLAN)  # type: ignore[no-any-return]


@triton.jit
def locate(tensor: Pointer, strides: Ints, pixel: Tile, channel: Tile, own: Region) -> tuple[Pointer, Tile]:
    """A (pixels, channels) tile's addresses and mask."""
    across = pixel_offsets(strides, pixel, own.width)
    at = tensor + own.sample * strides[0] + across[:, None] + channel.to(tl.int64)[None, :] * strides[1]
    return at, (pixel < own.end_pixel)[:, None] & (channel < own.end_channel)[None, :]


@triton.jit
def read(
    tensor: Pointer, strides: Ints, pixel: Tile, channel: Tile, own: Region, ACC: tl.constexpr
) -> tuple[Tile, Tile]:
    at, inside = locate(tensor, strides, pixel, channel, own)
    return tl.load(at, inside, 0.0).to(ACC), inside


@triton.jit
def channel_slot(vector: Pointer, slot: Scalar, channel: Tile, own: Region, PLAN: tl.constexpr) -> Tile:
    return tl.load(vector + slot * PLAN.channels + channel[None, :], channel[None, :] < own.end_channel, 0.0)


@triton.jit
def pixel_slot(vector: Pointer, slot: Scalar, pixel: Tile, own: Region) -> Tile:
    return tl.load(vector + slot * own.pixels + pixel[:, None], pixel[:, None] < own.end_pixel, 0.0)


@triton.jit
def store_pair(vector: Pointer, length: Scalar, index: Tile, end: Scalar, first: Tile, second: Tile) -> None:
    tl.store(vector + index, first, index < end)
    tl.store(vector + length + index, second, index < end)


@triton.jit
def combine(
    total: Pointer, share: Pointer, length: Scalar, own: Region, SLOTS: tl.constexpr, MAXIMUM: tl.constexpr
) -> None:
    """Add up slots 0 and 1 of all parts' shares, from an earlier launch. Slot 1 may hold maxima."""
    parts, neutral = tl.num_programs(1), float("-inf") if MAXIMUM else 0.0
    for start in range(0, length, 256):
        index = start + tl.arange(0, 256)
        first = tl.zeros((8, 256), total.dtype.element_ty)
        second = first + neutral
        for first_part in range(0, parts, 8):
            part = first_part + tl.arange(0, 8)[:, None]
            at = share + (part - own.part).to(tl.int64) * SLOTS * length + index[None, :]
            inside = (part < parts) & (index < length)[None, :]
            first += tl.load(at, inside, 0.0)
            value = tl.load(at + length, inside, neutral)
            second = tl.maximum(second, value) if MAXIMUM else second + value
        store_pair(
            total,
            length,
            index,
            length,
            tl.sum(first, 0),
            tl.max(second, 0) if MAXIMUM else tl.sum(second, 0),
        )


@triton.jit
def project(
    weight: Pointer, output_stride: Scalar, input_stride: Scalar, output: Tile, end_output: Scalar,
    pair: Pointer, length: Scalar, first_input: Scalar, end_input: Scalar,
    INPUTS: tl.constexpr, RELU: tl.constexpr = False,
) -> tuple[Tile, Tile]:  # fmt: skip
    """Rows `output` of a matrix times each of two vectors that are `length` apart."""
    first = tl.zeros((output.shape[0], INPUTS), pair.dtype.element_ty)
    second = tl.zeros_like(first)
    rows = weight + output.to(tl.int64)[:, None] * output_stride
    for start in range(first_input, end_input, INPUTS):
        index = start + tl.arange(0, INPUTS)[None, :]
        inside = index < end_input
        block = tl.load(
            rows + index.to(tl.int64) * input_stride, inside & (output < end_output)[:, None], 0.0
        )
        a, b = tl.load(pair + index, inside, 0.0), tl.load(pair + length + index, inside, 0.0)
        first += block.to(first.dtype) * (relu(a) if RELU else a)
        second += block.to(first.dtype) * (relu(b) if RELU else b)
    return tl.sum(first, 1), tl.sum(second, 1)


@triton.jit
def tap_places(PLAN: tl.constexpr) -> tuple[Tile, Tile, Tile]:
    """Each tap's row and column in a 7×7 kernel, as (rows, 1, 8) tiles, and whether it exists.

    Rows that could only meet padding are left out. A thread holds one column of taps.
    """
    row = 3 - (PLAN.conv_rows - 1) // 2 + tl.arange(0, PLAN.conv_rows)[:, None, None]
    column = tl.max_contiguous(tl.arange(0, 8), 1)[None, None, :]
    return row, column, (row < 7) & (column < 7)


@triton.jit
def conv_pixels(first_pixel: Scalar, PLAN: tl.constexpr) -> Tile:
    """(1, pixels, 1). Seeing no vectors, Triton gives all accesses one layout, and so needs no barrier."""
    return tl.max_contiguous(first_pixel + tl.arange(0, PLAN.conv_pixels), 1)[None, :, None]


@triton.jit
def read_taps(weight: Pointer, strides: Ints, ACC: tl.constexpr, PLAN: tl.constexpr) -> tuple[Tile, Tile]:
    """The kernels of the mean and of the maximum."""
    row, column, exists = tap_places(PLAN)
    at = weight + row.to(tl.int64) * strides[2] + column.to(tl.int64) * strides[3]
    return tl.load(at, exists, 0.0).to(ACC), tl.load(at + strides[1], exists, 0.0).to(ACC)


@triton.jit
def window(plane: Pointer, pixel: Tile, own: Region, SIGN: tl.constexpr, PLAN: tl.constexpr) -> Tile:
    """(rows, pixels, 8): the values under each pixel's taps, or zero. A `SIGN` of -1 mirrors the taps."""
    row, column, _ = tap_places(PLAN)
    across = SIGN * (column - 3)
    in_row = (column < 7) & (pixel < own.end_pixel) & _is_below(pixel % own.width + across, own.width)
    place = tl.where(in_row, pixel + across, _OUTSIDE) + tl.where(
        row < 7, SIGN * (row - 3) * own.width, _OUTSIDE
    )
    return tl.load(plane + place, _is_below(place, own.pixels), 0.0)


@triton.jit
def _is_below(index: Tile, end: Scalar) -> Tile:
    """`0 <= index < end` in one comparison."""
    return index.to(tl.uint32) < tl.cast(end, tl.uint32)


@triton.jit
def sum_taps(products: Tile) -> Tile:
    return tl.sum(tl.sum(products, 0, keep_dims=True), 2, keep_dims=True)
