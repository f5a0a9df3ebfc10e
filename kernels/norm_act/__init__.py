"""Batch norm, an optional residual and ReLU, fused.

    out = relu((x - mean) / sqrt(variance + eps) weight + bias + residual)

A program owns a block of channels over a span of pixels, and keeps 24 to 32 KB of loads in flight.
There is about one a multiprocessor, or more where the layout allows only small tiles.
Each direction is two launches. The first leaves each program's sums; in the second every program
pools those of its own channels and applies them, and the first of each block also writes what is
kept for each channel (running statistics, or the gradients of weight and bias). There are no atomics.
Sums are deviations from a running mean, so a large mean costs no accuracy.

Forward, x is read twice and the output written: 3 maps, and 4 with a residual. Backward, x and the
incoming gradient are read twice and x's gradient written: 5 maps, and 7 with a residual. The second
launch starts where the first ended, so even a map that is larger than L2 is partly still there.
The ReLU's mask is recomputed, so the output is not saved.
With fixed statistics the forward pass is one launch, as is the backward pass if only x needs a gradient.

A model makes dozens of these calls a step, so their launches are prepared once for each shape.
Batch times height times width is at most 2**30.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common import (
    Prepared,
    accumulator,
    card,
    cdiv,
    is_shapes_only,
    map_strides,
    may_be_captured,
    signature,
)
from .backward_pass import norm_act_backward, norm_act_sums
from .forward_pass import norm_act_forward, norm_act_moments
from .parts import MAX_PARTS

# Each warp adds its own shuffles to every reduction, so loads are kept in flight by large tiles instead.
_WARPS = 8
_BYTES_A_TILE = 16_384
# Whole sectors of half-precision rows. Wider blocks mean more parts, whose sums every program rereads.
_CHANNELS_A_BLOCK = 32
_MAX_PREPARED = 4096
# PyTorch's norm and ReLU move five more maps than these kernels do, but take less host time.
# Five maps of this size take 20 µs at 2 TB/s. bench/test_crossover.py times both sides of it.
_BYTES_WORTH_THE_HOST_TIME = 2**23


class Plan(NamedTuple):
    """The kernels' constants: the tile, and what the channel count and row strides are multiples of."""

    rows: int
    channels: int
    align: int


class Layout(NamedTuple):
    grid: tuple[int, int, int]  # blocks of channels, and parts of the rows
    strides: tuple[tuple[int, ...] | None, ...]  # for each map, as `locate` takes them
    size: tuple[int, tuple[int, int, int]]  # batch, and (channels, pixels, width)
    plan: Plan

    @property
    def shares(self) -> int:
        """Two sums for each part and channel, and then the number of batches seen."""
        return 2 * self.grid[1] * self.size[1][0] + 1

    def prepare(self, kernel: Any, *constants: Any) -> Prepared:
        return Prepared(kernel, self.grid, *constants, *self.size, self.plan, num_warps=_WARPS)


class Passes(NamedTuple):
    """The two launches of one direction, and the length of the buffer between them."""

    summing: Prepared
    applying: Prepared
    shares: int


_prepared: dict[Hashable, Passes] = {}


def _passes(prepare: Callable[..., Passes], tensors: tuple[Any, ...], *options: Any) -> Passes:
    """`prepare(*tensors, *options)`, remembered. The first tensor's shape must decide all the others'."""
    key = prepare, tensors[0].shape, signature(*tensors), options
    if (found := _prepared.get(key)) is None:
        if len(_prepared) >= _MAX_PREPARED:
            _prepared.clear()
        found = _prepared[key] = prepare(*tensors, *options)
    return found


def worth_the_host_time(x: Tensor) -> bool:
    """A replayed graph takes no host time. Its warm-up must launch the same kernels as its capture."""
    return x.nbytes >= _BYTES_WORTH_THE_HOST_TIME or may_be_captured(x)


def _row_strides(shape: torch.Size, strides: tuple[int, ...]) -> tuple[int, ...]:
    """(row, channel) if one stride steps through the whole batch's pixels, else `map_strides`."""
    pixels, strides = shape[2] * shape[3], map_strides(shape, strides)
    if pixels == 1:
        return strides[:2]
    return (strides[2], strides[1]) if len(strides) == 3 and strides[0] == pixels * strides[2] else strides


def _layout(x: Tensor, *others: Tensor | None) -> Layout:
    batch, channels, height, width = x.shape
    strides = tuple(None if each is None else _row_strides(x.shape, each.stride()) for each in (x, *others))
    itemsize = max(each.itemsize for each in (x, *others) if each is not None)
    present = [each for each in strides if each is not None]
    channels_last = channels > 1 and present[0][1] == 1
    in_vectors = channels % 8 == 0 and all(
        each[1] == 1 and each[0] % 8 == 0 and not any(step % 16 for step in each[2:]) for each in present
    )
    block = _CHANNELS_A_BLOCK if channels_last else 1
    # Values that are read one at a time each need an address, so fewer fit in the registers.
    values = _BYTES_A_TILE // itemsize if in_vectors else 2048
    plan = Plan(values // block, block, 8 if in_vectors else 1)
    programs = card(x).multiprocessors * (_BYTES_A_TILE // (values * itemsize))
    blocks, rows = cdiv(channels, block), batch * height * width
    grid = blocks, max(min(programs // blocks, cdiv(rows, plan.rows), MAX_PARTS.value), 1), 1
    # With plain rows the map's own size is left out, so that all sizes share one compiled kernel.
    if all(len(each) == 2 for each in present):
        return Layout(grid, strides, (rows, (channels, 1, 1)), plan)
    return Layout(grid, strides, (batch, (channels, height * width, width)), plan)


def _steps(*vectors: Tensor | None) -> tuple[int, ...]:
    return tuple(1 if vector is None else vector.stride(0) for vector in vectors)


def _prepare_forward(
    x: Tensor, residual: Tensor | None, weight: Tensor | None, bias: Tensor | None,
    running_mean: Tensor | None, running_var: Tensor | None, batches: Tensor | None,
    keep: bool, training: bool, cumulative: bool, eps: float, relu: bool,
) -> Passes:  # fmt: skip
    layout = _layout(x, residual, torch.empty_like(x, device="meta"))
    steps, acc = _steps(weight, bias, running_mean, running_var), accumulator(x, residual, weight, bias)[1]
    return Passes(
        layout.prepare(norm_act_moments, layout.strides[0]),
        layout.prepare(norm_act_forward, *layout.strides, steps, cumulative, eps, relu, acc),
        layout.shares,
    )


def forward(
    keep: bool, x: Tensor, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None,
    running_mean: Tensor | None, running_var: Tensor | None, batches: Tensor | None,
    training: bool, momentum: float, cumulative: bool, eps: float, relu: bool,
) -> list[Tensor]:  # fmt: skip
    """Keeps (mean, unbiased variance, inverse deviation), and in training updates any running statistics."""
    dtype, out = accumulator(x, residual, weight, bias)[0], torch.empty_like(x)
    moments = x.new_empty((3, x.shape[1]), dtype=dtype) if keep else None
    results = [out] if moments is None else [out, moments]
    if is_shapes_only():
        return results
    tensors, shares = (x, residual, weight, bias, running_mean, running_var, batches), None
    passes = _passes(_prepare_forward, tensors, keep, training, cumulative, eps, relu)
    if training:
        shares = x.new_empty(passes.shares, dtype=dtype)
        passes.summing(x, shares, batches if cumulative else None)
    passes.applying(*tensors, out, shares, moments, momentum)
    if training and batches is not None:
        torch.autograd.graph.increment_version(batches)
    return results


def _rereads_residual(residual: Tensor | None, grad: Tensor, wanted: bool) -> bool:
    """The residual's gradient is the incoming one with the ReLU's mask, so it can stand for both."""
    return not (wanted and residual is not None and residual.dtype == grad.dtype)


def _prepare_backward(
    x: Tensor, residual: Tensor | None, grad: Tensor, weight: Tensor | None, bias: Tensor | None,
    moments: Tensor, training: bool, relu: bool, *needs: bool,
) -> Passes:  # fmt: skip
    layout, steps = _layout(x, residual, grad, torch.empty_like(x, device="meta")), _steps(weight, bias)
    summing = layout.prepare(norm_act_sums, *layout.strides, steps, relu)
    strides = layout.strides
    if not _rereads_residual(residual, grad, needs[3]):
        strides, relu = (strides[0], None, strides[3], strides[3]), False
    return Passes(summing, layout.prepare(norm_act_backward, *strides, steps, training, relu), layout.shares)


def backward(
    grad: Tensor, kept: list[Tensor], needs: list[bool],
    x: Tensor, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None, *rest: Any,
) -> list[Tensor | None]:  # fmt: skip
    (moments,), (*_, training, _, _, _, relu) = kept, rest
    grad_x = torch.empty_like(x)
    grad_weight = weight.new_empty(weight.shape) if weight is not None and needs[1] else None
    grad_bias = bias.new_empty(bias.shape) if bias is not None and needs[2] else None
    grad_residual = torch.empty_like(x, dtype=residual.dtype) if residual is not None and needs[3] else None
    results = [grad_x, grad_weight, grad_bias, grad_residual]
    if is_shapes_only():
        return results
    tensors, shares = (x, residual, grad, weight, bias, moments), None
    passes = _passes(_prepare_backward, tensors, training, relu, *needs)
    if training or any(needs[1:4]):
        shares = moments.new_empty(passes.shares)
        passes.summing(*tensors, shares, grad_residual)
    if not _rereads_residual(residual, grad, needs[3]):
        tensors = x, None, grad_residual, weight, bias, moments  # type: ignore[assignment]
    passes.applying(*tensors, shares, grad_x, grad_weight, grad_bias)
    return results
