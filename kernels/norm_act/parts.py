"""What the forward and backward batch-norm kernels share. A row is one pixel of one sample."""

from typing import NamedTuple

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, Tile, aligned, pixel_offsets

# All parts' sums for a block of channels fit one tile.
MAX_PARTS = tl.constexpr(128)


class Region(NamedTuple):
    """The channels and the span of rows that a program owns, and the size of the whole."""

    channel: Tile
    has_channel: Tile
    first_row: Scalar
    end_row: Scalar
    span: Scalar
    rows: Scalar
    channels: Scalar
    pixels: Scalar
    width: Scalar


@triton.jit
def owned_region(batch: Scalar, size: Ints, PLAN: tl.constexpr) -> Region:
    channels, pixels, width = size
    channels, rows = aligned(channels, PLAN.align), batch * pixels
    span = tl.cdiv(rows, 16 * tl.num_programs(1)) * 16
    first_row = tl.program_id(1) * span
    channel = tl.program_id(0) * PLAN.channels + tl.arange(0, PLAN.channels)
    end_row = tl.minimum(first_row + span, rows)
    return Region(channel, channel < channels, first_row, end_row, span, rows, channels, pixels, width)


@triton.jit
def locate(
    tensor: Pointer, strides: Ints, row: Tile, own: Region, PLAN: tl.constexpr
) -> tuple[Pointer, Tile]:
    """A (rows, channels) tile's addresses and mask. `strides` are (row, channel), or `map_strides`."""
    if len(strides) == 2:
        down = row.to(tl.int64) * aligned(strides[0], PLAN.align)
    else:
        down = (row // own.pixels).to(tl.int64) * strides[0] + pixel_offsets(
            strides, row % own.pixels, own.width
        )
    at = tensor + down[:, None] + own.channel.to(tl.int64)[None, :] * strides[1]
    return at, ((row >= own.first_row) & (row < own.end_row))[:, None] & own.has_channel[None, :]


@triton.jit
def read(tensor: Pointer, strides: Ints, row: Tile, own: Region, PLAN: tl.constexpr) -> Tile:
    """A tile as it is stored, which takes fewer registers while it waits. An absent tensor is zero."""
    if tensor is None:
        tile = tl.full((1, 1), 0, tl.float32)
    else:
        at, inside = locate(tensor, strides, row, own, PLAN)
        tile = tl.load(at, inside, 0.0)
    return tile


@triton.jit
def write(tensor: Pointer, strides: Ints, row: Tile, tile: Tile, own: Region, PLAN: tl.constexpr) -> None:
    at, inside = locate(tensor, strides, row, own, PLAN)
    tl.store(at, tile, inside)


@triton.jit
def read_vector(
    vector: Pointer, stride: Scalar, absent: tl.constexpr, own: Region, ACC: tl.constexpr
) -> Tile:
    if vector is None:
        values = tl.full(own.channel.shape, absent, ACC)
    else:
        values = tl.load(vector + own.channel.to(tl.int64) * stride, own.has_channel, absent).to(ACC)
    return values


@triton.jit
def write_share(shares: Pointer, first: Tile, second: Tile, own: Region) -> None:
    at = shares + tl.program_id(1).to(tl.int64) * 2 * own.channels + own.channel
    tl.store(at, first, own.has_channel)
    tl.store(at + own.channels, second, own.has_channel)


@triton.jit
def read_shares(shares: Pointer, own: Region) -> tuple[Tile, Tile]:
    """What each part passed to `write_share` in the launch before, as two (parts, channels) tiles."""
    part = tl.arange(0, MAX_PARTS)[:, None]
    at = shares + part.to(tl.int64) * 2 * own.channels + own.channel[None, :]
    inside = (part < tl.num_programs(1)) & own.has_channel[None, :]
    return tl.load(at, inside, 0.0), tl.load(at + own.channels, inside, 0.0)


@triton.jit
def after_shares(shares: Pointer, own: Region) -> Pointer:
    return shares + tl.num_programs(1).to(tl.int64) * 2 * own.channels


@triton.jit
def before_relu(centred: Tile, scale: Tile, shift: Tile, residual: Tile) -> Tile:
    """One explicit multiply-add, so that the backward pass finds the signs that the forward pass did."""
    scale, shift = (
        tl.broadcast_to(scale[None, :], centred.shape),
        tl.broadcast_to(shift[None, :], centred.shape),
    )
    return tl.fma(centred, scale, shift) + residual.to(centred.dtype)
