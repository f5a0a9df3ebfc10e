"""Batch norm, an optional residual and ReLU, fused.

    out = relu((x - mean) / sqrt(variance + eps) weight + bias + residual)

A program owns a block of channels over a span of pixels, and there is about one a multiprocessor.
Each direction is two launches. The first leaves each program's sums; in the second every program
pools those of its own channels and applies them, and the first of each block also writes what is
kept for each channel (running statistics, or the gradients of weight and bias). There are no atomics.
Sums are deviations from a running mean, so a large mean costs no accuracy.

Forward, x is read twice and the output written: 3 maps, and 4 with a residual. Backward, x and the
incoming gradient are read twice and x's gradient written: 5 maps, and 7 with a residual. Second
readings come from L2 at the models' sizes. The ReLU's mask is recomputed, so the output is not saved.
With fixed statistics the forward pass is one launch, as is the backward pass if only x needs a gradient.

Batch times height times width is at most 2**30.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common import accumulator, card, cdiv, is_shapes_only, launch, map_strides
from .backward_pass import norm_act_backward, norm_act_sums
from .forward_pass import norm_act_forward, norm_act_moments
from .parts import MAX_PARTS

# Each warp adds its own shuffles to every reduction, so loads are kept in flight by large tiles instead.
_WARPS = 8
_BYTES_A_TILE = 16_384
# Whole sectors of half-precision rows. Wider blocks mean more parts, whose sums every program rereads.
_CHANNELS_A_BLOCK = 32


class Plan(NamedTuple):
    """The kernels' constants: the tile, and what the channel count and row strides are multiples of."""

    rows: int
    channels: int
    align: int


class Layout(NamedTuple):
    grid: tuple[int, int]  # blocks of channels, and parts of the rows
    strides: tuple[tuple[int, ...] | None, ...]  # for each map, as `locate` takes them
    size: tuple[int, tuple[int, int, int]]  # batch, and (channels, pixels, width)
    plan: Plan

    def shares(self, like: Tensor, dtype: torch.dtype) -> Tensor:
        return like.new_empty((self.grid[1], 2, self.size[1][0]), dtype=dtype)


def _row_strides(shape: torch.Size, strides: tuple[int, ...]) -> tuple[int, ...]:
    """(row, channel) if one stride steps through the whole batch's pixels, else `map_strides`."""
    pixels, strides = shape[2] * shape[3], map_strides(shape, strides)
    if pixels == 1:
        return strides[:2]
    return (strides[2], strides[1]) if len(strides) == 3 and strides[0] == pixels * strides[2] else strides


@lru_cache(1024)
def _plan(shape: torch.Size, itemsize: int, multiprocessors: int, *maps: tuple[int, ...] | None) -> Layout:
    batch, channels, height, width = shape
    strides = tuple(None if each is None else _row_strides(shape, each) for each in maps)
    present = [each for each in strides if each is not None]
    channels_last = channels > 1 and present[0][1] == 1
    in_vectors = channels % 8 == 0 and all(
        each[1] == 1 and each[0] % 8 == 0 and not any(step % 16 for step in each[2:]) for each in present
    )
    block = _CHANNELS_A_BLOCK if channels_last else 1
    # Values that are read one at a time each need an address, so fewer fit in the registers.
    plan = Plan((_BYTES_A_TILE // itemsize if in_vectors else 2048) // block, block, 8 if in_vectors else 1)
    blocks, rows = cdiv(channels, block), batch * height * width
    parts = max(min(multiprocessors // blocks, cdiv(rows, plan.rows), MAX_PARTS.value), 1)
    # With plain rows the map's own size is left out, so that all sizes share one compiled kernel.
    if all(len(each) == 2 for each in present):
        return Layout((blocks, parts), strides, (rows, (channels, 1, 1)), plan)
    return Layout((blocks, parts), strides, (batch, (channels, height * width, width)), plan)


def _layout(x: Tensor, *others: Tensor | None) -> Layout:
    strides = [None if other is None else other.stride() for other in others]
    itemsize = max(x.itemsize, *[other.itemsize for other in others if other is not None])
    return _plan(x.shape, itemsize, card(x).multiprocessors, x.stride(), *strides)


def _steps(*vectors: Tensor | None) -> tuple[int, ...]:
    return tuple([1 if vector is None else vector.stride(0) for vector in vectors])


def forward(
    keep: bool, x: Tensor, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None,
    running_mean: Tensor | None, running_var: Tensor | None, batches: Tensor | None,
    training: bool, momentum: float, cumulative: bool, eps: float, relu: bool,
) -> list[Tensor]:  # fmt: skip
    """Keeps (mean, unbiased variance, inverse deviation), and in training updates any running statistics."""
    dtype, acc = accumulator(*[each for each in (x, weight, bias, residual) if each is not None])
    out = torch.empty_like(x)
    moments = x.new_empty((3, x.shape[1]), dtype=dtype) if keep else None
    results = [out] if moments is None else [out, moments]
    if is_shapes_only():
        return results
    layout, shares = _layout(x, residual, out), None
    x_strides, residual_strides, out_strides = layout.strides
    if training:
        shares = layout.shares(x, dtype)
        launch(
            norm_act_moments, layout.grid, x, x_strides, shares, batches, *layout.size, layout.plan,
            num_warps=_WARPS,
        )  # fmt: skip
        if batches is not None:
            torch.autograd.graph.increment_version(batches)
    launch(
        norm_act_forward, layout.grid, x, x_strides, residual, residual_strides, out, out_strides,
        weight, bias, running_mean, running_var, _steps(weight, bias, running_mean, running_var),
        batches if cumulative else None, shares, moments, momentum, *layout.size,
        eps, relu, acc, layout.plan, num_warps=_WARPS,
    )  # fmt: skip
    return results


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
    layout, shares = _layout(x, residual, grad, grad_x), None
    x_strides, residual_strides, grad_strides, out_strides = layout.strides
    vectors = weight, bias, _steps(weight, bias), moments
    if training or any(needs[1:4]):
        shares = layout.shares(x, moments.dtype)
        launch(
            norm_act_sums, layout.grid, x, x_strides, residual, residual_strides, grad, grad_strides,
            grad_residual, out_strides, *vectors, shares, *layout.size, relu, layout.plan, num_warps=_WARPS,
        )  # fmt: skip
    if grad_residual is not None and grad_residual.dtype == grad.dtype:
        # That is the incoming gradient with the mask applied, which saves reading the residual again.
        grad, grad_strides, residual, residual_strides, relu = grad_residual, out_strides, None, None, False
    launch(
        norm_act_backward, layout.grid, x, x_strides, residual, residual_strides, grad, grad_strides,
        grad_x, out_strides, *vectors, shares, grad_weight, grad_bias, *layout.size,
        training, relu, layout.plan, num_warps=_WARPS,
    )  # fmt: skip
    return results
