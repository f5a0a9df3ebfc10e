"""Channel attention and then spatial attention, fused."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .checks import accumulation_dtype, check_floats, check_shape, without_autocast
from .dispatch import Op, is_exporting

# The kernels index a sample's vectors in 32 bits.
MAX_KERNEL_PIXELS = 2**28


def cbam(
    x: Tensor, reduce_weight: Tensor, expand_weight: Tensor, spatial_weight: Tensor, residual: bool = True
) -> Tensor:
    """Gate `x` by channel and then by position.

        Mc = sigmoid(W1 relu(W0 mean_hw(x)) + W1 relu(W0 max_hw(x)))     x'  = Mc x  + x
        Ms = sigmoid(conv7x7([mean_c(x'), max_c(x')]))                   out = Ms x' + x'

    Tied maxima share the gradient evenly.

    Args:
        x: (batch, channels, height, width).
        reduce_weight: W0, (hidden, channels).
        expand_weight: W1, (channels, hidden).
        spatial_weight: (1, 2, 7, 7).
        residual: False drops the two `+` terms, which gives the usual CBAM.
    """
    check_floats(
        "cbam", x=x, reduce_weight=reduce_weight, expand_weight=expand_weight, spatial_weight=spatial_weight
    )
    check_shape("cbam", "x", x, "batch", "channels", "height", "width")
    check_shape("cbam", "reduce_weight", reduce_weight, "hidden", x.shape[1])
    check_shape("cbam", "expand_weight", expand_weight, x.shape[1], reduce_weight.shape[0])
    check_shape("cbam", "spatial_weight", spatial_weight, 1, 2, 7, 7)
    return op(x, reduce_weight, expand_weight, spatial_weight, residual)


def reference(
    x: Tensor, reduce_weight: Tensor, expand_weight: Tensor, spatial_weight: Tensor, residual: bool
) -> Tensor:
    dtype = accumulation_dtype(x, reduce_weight, expand_weight, spatial_weight)
    with without_autocast(x):
        wide = x.to(dtype)
        pooled = torch.stack(_pool(wide, (2, 3))).flatten(2)
        hidden = F.linear(pooled, reduce_weight.to(dtype)).relu().sum(0)
        gated = wide * (F.linear(hidden, expand_weight.to(dtype)).sigmoid() + int(residual))[:, :, None, None]
        summary = torch.cat(_pool(gated, (1,)), 1)
        if summary.requires_grad:  # a CPU then differentiates the convolution in a third of the time
            summary = (
                summary.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
            )  # channels last, also in vmap
        gain = F.conv2d(summary, spatial_weight.to(dtype), padding=3).sigmoid() + int(residual)
        # On a CPU, a second fresh map costs more in page faults than all the arithmetic.
        return (gated * gain if gain.requires_grad else gated.mul_(gain)).to(x.dtype)


def _pool(x: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The mean and the maximum, with `dims` kept."""
    is_traced = torch.compiler.is_compiling() or is_exporting()
    return _Pool.apply(x, dims) if x.requires_grad and not is_traced else _Pool.forward(x, dims)


class _Pool(torch.autograd.Function):
    """PyTorch's own gradients of these two make five maps, in three types and two layouts. This makes one."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        return x.mean(dims, keepdim=True), x.amax(dims, keepdim=True)

    @staticmethod
    def setup_context(
        ctx: Any, inputs: tuple[Tensor, tuple[int, ...]], output: tuple[Tensor, Tensor]
    ) -> None:
        x, ctx.dims = inputs
        ctx.save_for_backward(x, output[1])
        ctx.save_for_forward(x, output[1])

    @staticmethod
    def backward(ctx: Any, grad_mean: Tensor, grad_max: Tensor) -> tuple[Tensor, None]:
        x, maximum = ctx.saved_tensors
        of_mean = grad_mean / math.prod(x.shape[dim] for dim in ctx.dims)
        if torch.is_grad_enabled():  # a second derivative or `torch.func`, which cannot write in place
            is_max = x == maximum
            return is_max * (grad_max / is_max.sum(ctx.dims, keepdim=True)) + of_mean, None
        is_max = torch.eq(x, maximum, out=torch.empty_like(x))
        return is_max.mul_(grad_max / is_max.sum(ctx.dims, keepdim=True)).add_(of_mean), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> tuple[Tensor, Tensor]:
        x, maximum = ctx.saved_tensors
        is_max, over = x == maximum, {"dim": ctx.dims, "keepdim": True}
        return tangent.mean(**over), (tangent * is_max).sum(**over) / is_max.sum(**over)


def _unsupported(x: Tensor, *_: object) -> str | None:
    return (
        f"a map has over {MAX_KERNEL_PIXELS} pixels" if x.shape[2] * x.shape[3] > MAX_KERNEL_PIXELS else None
    )


op = Op("cbam", reference, unsupported=_unsupported)
