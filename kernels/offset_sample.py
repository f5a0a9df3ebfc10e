"""Offset upsampling, base grid and bilinear sampling, fused.

    x = column (W - 1) / (W_out - 1) + upsampled_offset_x (W - 1) / 2        and y alike
    out = bilinear(image, x, y)

Forward: a program owns a tile of one sample's output pixels. The image is read and the output
written once; the upsampled offsets and the grid never reach memory.

Backward: a program owns a few offsets of one row of one sample, and sums over the pixels
that they move, so there are no atomics. The image and the incoming gradient are read twice.
The image's gradient, which no model needs, is a second launch that scatters with atomics.
"""

import warnings
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .common import Ints, Pointer, Scalar, Tile, accumulator, cdiv, launch, power_of_two

_PIXELS_A_TILE = 512
# The models' offsets are 8 or 9 pixels apart, so this many move no more columns than a tile has.
_CELLS_A_PROGRAM = tl.constexpr(13)


@triton.jit
def _rescale(index: Tile, length: Scalar, new_length: Scalar, ACC: tl.constexpr) -> tuple[Tile, Tile]:
    """The whole and fractional parts of `index` on another axis with the same corners."""
    # In integers, since a GPU's float division is inexact and equal lengths must map exactly.
    steps = tl.maximum(length - 1, 1)
    scaled = tl.minimum(index, length - 1) * (new_length - 1)
    whole = scaled // steps
    return whole, (scaled - whole * steps).to(ACC) / steps.to(ACC)


@triton.jit
def _corners(
    plane: Pointer, strides: Ints, top: Tile, left: Tile, size: Ints, ACC: tl.constexpr
) -> tuple[Tile, Tile, Tile, Tile]:
    """The 2×2 values from (top, left) in reading order, with zero outside the plane."""
    at = plane + top.to(tl.int64) * strides[2] + left.to(tl.int64) * strides[3]
    upper, lower = (top >= 0) & (top < size[0]), (top >= -1) & (top < size[0] - 1)
    near, far = (left >= 0) & (left < size[1]), (left >= -1) & (left < size[1] - 1)
    return (
        tl.load(at, upper & near, 0.0).to(ACC),
        tl.load(at + strides[3], upper & far, 0.0).to(ACC),
        tl.load(at + strides[2], lower & near, 0.0).to(ACC),
        tl.load(at + strides[2] + strides[3], lower & far, 0.0).to(ACC),
    )


@triton.jit
def _mix(start: Tile, end: Tile, share: Tile) -> Tile:
    return start + (end - start) * share


@triton.jit
def _source(
    index: Tile, offset: Tile, out_length: Scalar, length: Scalar, BORDER: tl.constexpr
) -> tuple[Tile, Tile, Tile]:
    """Along one axis: the pixel before the sample, the share of the next, and d(position)/d(offset)."""
    whole, fraction = _rescale(index, out_length, length, offset.dtype)
    last = tl.cast(length - 1, offset.dtype)
    position = whole.to(offset.dtype) + (fraction + offset * last * 0.5)
    low = 0.0 if BORDER else -2.0
    high = last if BORDER else last + 2.0
    # Comparisons with NaN are false, so it takes a safe index and comes back through the share.
    clamped = tl.where(position > low, tl.where(position < high, position, high), low)
    before = tl.floor(clamped)
    slope = tl.where((position > low) & (position < high), last * 0.5, 0.0)
    return before.to(tl.int32), clamped - before + offset * 0.0, slope


@triton.jit
def _locate(
    offsets: Pointer, strides: Ints, rows: Tile, columns: Tile, cells: Ints, size: Ints, out_size: Ints,
    BORDER: tl.constexpr, ACC: tl.constexpr,
) -> tuple[Tile, Tile, Tile, Tile, Tile, Tile]:  # fmt: skip
    """`_source` for y and then x, of the output pixels at `rows` and `columns`."""
    top, down = _rescale(rows, out_size[0], cells[0], ACC)
    left, across = _rescale(columns, out_size[1], cells[1], ACC)
    a, b, c, d = _corners(offsets, strides, top, left, cells, ACC)
    offset_x = _mix(_mix(a, b, across), _mix(c, d, across), down)
    a, b, c, d = _corners(offsets + strides[1], strides, top, left, cells, ACC)
    offset_y = _mix(_mix(a, b, across), _mix(c, d, across), down)
    y, share_y, slope_y = _source(rows, offset_y, out_size[0], size[0], BORDER)
    x, share_x, slope_x = _source(columns, offset_x, out_size[1], size[1], BORDER)
    return y, share_y, slope_y, x, share_x, slope_x


@triton.jit
def _owned_pixels(out_size: Ints, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple[Scalar, Tile, Tile]:
    across = tl.cdiv(out_size[1], COLUMNS)
    tiles = across * tl.cdiv(out_size[0], ROWS)
    tile = tl.program_id(0) % tiles
    rows = tile // across * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tile % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return (tl.program_id(0) // tiles).to(tl.int64), rows, columns


@triton.jit
def _pixels(tensor: Pointer, strides: Ints, sample: Scalar, rows: Tile, columns: Tile) -> Pointer:
    return tensor + sample * strides[0] + rows.to(tl.int64) * strides[2] + columns.to(tl.int64) * strides[3]


@triton.jit
def offset_sample_forward(
    image: Pointer, image_strides: Ints, out: Pointer, out_strides: Ints,
    offsets: Pointer, offset_strides: Ints, channels: Scalar, cells: Ints, size: Ints, out_size: Ints,
    BORDER: tl.constexpr, ACC: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    sample, rows, columns = _owned_pixels(out_size, ROWS, COLUMNS)
    y, down, _, x, across, _ = _locate(
        offsets + sample * offset_strides[0],
        offset_strides,
        rows,
        columns,
        cells,
        size,
        out_size,
        BORDER,
        ACC,
    )
    plane = image + sample * image_strides[0]
    target = _pixels(out, out_strides, sample, rows, columns)
    for _channel in range(channels):
        a, b, c, d = _corners(plane, image_strides, y, x, size, ACC)
        value = _mix(_mix(a, b, across), _mix(c, d, across), down)
        tl.store(target, value, (rows < out_size[0]) & (columns < out_size[1]))
        plane += image_strides[1]
        target += out_strides[1]


@triton.jit
def _reach(first: Scalar, last: Scalar, cells: Scalar, pixels: Scalar) -> tuple[Scalar, Scalar]:
    """The range of output pixels that the cells from `first` to `last` can move."""
    steps = tl.maximum(cells - 1, 1)
    start = tl.maximum(first - 1, 0) * (pixels - 1) // steps
    return start, tl.minimum((last + 1) * (pixels - 1) // steps + 1, pixels)


@triton.jit
def _share(cell: Tile, pixel: Tile, cells: Scalar, pixels: Scalar, ACC: tl.constexpr) -> Tile:
    """How much `cell` weighs in the upsampled offset at `pixel`."""
    before, fraction = _rescale(pixel, pixels, cells, ACC)
    return tl.where(cell == before, 1.0 - fraction, tl.where(cell == before + 1, fraction, 0.0))


@triton.jit
def offset_sample_backward(
    image: Pointer, image_strides: Ints, grad: Pointer, grad_strides: Ints, grad_offsets: Pointer,
    offsets: Pointer, offset_strides: Ints, channels: Scalar, cells: Ints, size: Ints, out_size: Ints,
    BORDER: tl.constexpr, ACC: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    spans = tl.cdiv(cells[1], _CELLS_A_PROGRAM)
    first_cell = tl.program_id(0) % spans * _CELLS_A_PROGRAM
    cell_row = tl.program_id(0) // spans % cells[0]
    sample = (tl.program_id(0) // spans // cells[0]).to(tl.int64)
    owned, end_cell = first_cell + tl.arange(0, 16), tl.minimum(first_cell + _CELLS_A_PROGRAM, cells[1])
    first_row, end_row = _reach(cell_row, cell_row, cells[0], out_size[0])
    first_column, end_column = _reach(first_cell, end_cell - 1, cells[1], out_size[1])

    total_x, total_y = tl.zeros(owned.shape, ACC), tl.zeros(owned.shape, ACC)
    for column in range(first_column, end_column, COLUMNS):
        columns = column + tl.arange(0, COLUMNS)[None, :]
        sum_x, sum_y = tl.zeros((ROWS, COLUMNS), ACC), tl.zeros((ROWS, COLUMNS), ACC)
        for row in range(first_row, end_row, ROWS):
            rows = row + tl.arange(0, ROWS)[:, None]
            y, down, slope_y, x, across, slope_x = _locate(
                offsets + sample * offset_strides[0], offset_strides,
                rows, columns, cells, size, out_size, BORDER, ACC,
            )  # fmt: skip
            row_share = _share(cell_row, rows, cells[0], out_size[0], ACC)
            plane = image + sample * image_strides[0]
            incoming = _pixels(grad, grad_strides, sample, rows, columns)
            for _channel in range(channels):
                g = tl.load(incoming, (rows < end_row) & (columns < end_column), 0.0).to(ACC) * row_share
                a, b, c, d = _corners(plane, image_strides, y, x, size, ACC)
                sum_x += g * slope_x * _mix(b - a, d - c, down)
                sum_y += g * slope_y * _mix(c - a, d - b, across)
                plane += image_strides[1]
                incoming += grad_strides[1]
        column_share = _share(owned[:, None], columns, cells[1], out_size[1], ACC)
        total_x += tl.sum(column_share * tl.sum(sum_x, 0)[None, :], 1)
        total_y += tl.sum(column_share * tl.sum(sum_y, 0)[None, :], 1)

    target = grad_offsets + (sample * 2 * cells[0] + cell_row) * cells[1] + owned
    tl.store(target, total_x, owned < end_cell)
    tl.store(target + cells[0] * cells[1], total_y, owned < end_cell)


@triton.jit
def offset_sample_scatter(
    grad_image: Pointer, image_strides: Ints, grad: Pointer, grad_strides: Ints,
    offsets: Pointer, offset_strides: Ints, channels: Scalar, cells: Ints, size: Ints, out_size: Ints,
    BORDER: tl.constexpr, ACC: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    sample, rows, columns = _owned_pixels(out_size, ROWS, COLUMNS)
    top, down, _, left, across, _ = _locate(
        offsets + sample * offset_strides[0],
        offset_strides,
        rows,
        columns,
        cells,
        size,
        out_size,
        BORDER,
        ACC,
    )
    inside = (rows < out_size[0]) & (columns < out_size[1])
    incoming = _pixels(grad, grad_strides, sample, rows, columns)
    for _channel in range(channels):
        g = tl.load(incoming, inside, 0.0).to(ACC)
        for corner in tl.static_range(4):
            y, x = top + corner // 2, left + corner % 2
            share = (down if corner // 2 else 1.0 - down) * (across if corner % 2 else 1.0 - across)
            valid = inside & (y >= 0) & (y < size[0]) & (x >= 0) & (x < size[1])
            tl.atomic_add(_pixels(grad_image, image_strides, sample, y, x), g * share, valid, sem="relaxed")
        grad_image += image_strides[1]
        incoming += grad_strides[1]


def _plan(
    image: Tensor, offsets: Tensor, height: int, width: int, border: bool
) -> tuple[int, tuple[Any, ...], dict[str, Any]]:
    """The number of pixel tiles, and the trailing arguments and constants that all three kernels take."""
    columns = min(power_of_two(width), 128)
    rows = min(power_of_two(height), _PIXELS_A_TILE // columns)
    tiles = image.shape[0] * cdiv(height, rows) * cdiv(width, columns)
    sizes = (tuple(offsets.shape[2:]), tuple(image.shape[2:]), (height, width))
    constants = {"BORDER": border, "ACC": accumulator(image, offsets)[1], "ROWS": rows, "COLUMNS": columns}
    return tiles, (offsets, offsets.stride(), image.shape[1], *sizes), constants


def forward(
    keep: bool, image: Tensor, offsets: Tensor, height: int, width: int, border: bool
) -> list[Tensor]:
    tiles, shared, constants = _plan(image, offsets, height, width, border)
    channels_last = image.shape[1] > 1 and image.stride(1) == 1
    out = torch.empty(
        (*image.shape[:2], height, width),
        dtype=image.dtype,
        device=image.device,
        memory_format=torch.channels_last if channels_last else torch.contiguous_format,
    )
    launch(offset_sample_forward, tiles, image, image.stride(), out, out.stride(), *shared, **constants)
    return [out]


def backward(
    grad: Tensor, kept: list[Tensor], needs: list[bool],
    image: Tensor, offsets: Tensor, height: int, width: int, border: bool,
) -> list[Tensor | None]:  # fmt: skip
    tiles, shared, constants = _plan(image, offsets, height, width, border)
    grad_image = grad_offsets = None
    if needs[0]:
        if torch.are_deterministic_algorithms_enabled():
            _report_atomics()
        sums = torch.zeros_like(image, dtype=accumulator(image, offsets)[0])
        launch(offset_sample_scatter, tiles, sums, sums.stride(), grad, grad.stride(), *shared, **constants)
        grad_image = sums.to(image.dtype)
    if needs[1]:
        grad_offsets = offsets.new_empty(offsets.shape)
        batch, _, cell_rows, cell_columns = offsets.shape
        launch(
            offset_sample_backward, batch * cell_rows * cdiv(cell_columns, _CELLS_A_PROGRAM.value),
            image, image.stride(), grad, grad.stride(), grad_offsets, *shared, **constants,
            maxnreg=168,  # left to choose, the assembler spills to stay at 128
        )  # fmt: skip
    return [grad_image, grad_offsets]


def _report_atomics() -> None:
    message = "offset_sample has no deterministic gradient for the image (that of the offsets is)"
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(message)
    warnings.warn(message, stacklevel=2)
