"""Batch norm, an optional residual and ReLU, fused."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import current_backend
from .checks import accumulation_dtype, check_device, check_floats, check_shape
from .dispatch import Op

# The kernels number a batch's pixels in 32 bits.
MAX_KERNEL_PIXELS = 2**30


class Running(NamedTuple):
    """Running statistics, as `nn.BatchNorm2d` holds them. A `momentum` of None weighs all batches alike."""

    mean: Tensor
    var: Tensor
    batches: Tensor
    momentum: float | None = 0.1


def norm_act(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    running: Running | None = None,
    training: bool = True,
    eps: float = 1e-5,
    relu: bool = True,
) -> Tensor:
    """`relu((x - mean) / sqrt(variance + eps) * weight + bias + residual)`, in the dtype of `x`.

    Args:
        x, residual: (batch, channels, height, width).
        weight, bias: (channels,).
        training: normalise by the batch's statistics, and update `running` in place. Otherwise
            normalise by `running`.
    """
    vectors = {"weight": weight, "bias": bias}
    if running is not None:
        vectors |= {"running mean": running.mean, "running variance": running.var}
    _check(x, residual, {name: vector for name, vector in vectors.items() if vector is not None}, training)
    if not eps > 0:
        raise ValueError(f"norm_act: eps must be positive, but got {eps}")
    if running is None:
        if not training:
            raise ValueError("norm_act: running statistics are needed when training is False")
        return op(x, weight, bias, residual, None, None, None, True, 0.0, False, eps, relu)

    mean, var, batches, momentum = running
    check_device("norm_act", x=x, batches=batches)
    if batches.dtype != torch.int64 or batches.numel() != 1:
        raise ValueError(
            f"norm_act: batches must be one int64, but is {batches.dtype} {tuple(batches.shape)}"
        )
    options = training, float(momentum or 0), momentum is None, eps, relu
    if training and torch.compiler.is_compiling() and op.takes_kernels(x):
        # An operator that has a gradient may not write to its arguments, so the graph does it.
        strict = current_backend() == "triton"
        out, moments = op.custom_op(strict, True, x, weight, bias, residual, None, None, None, *options)
        _track(running, x, moments[0], moments[1])
        return out
    return op(x, weight, bias, residual, mean, var, batches, *options)


def is_faster_fused(x: Tensor) -> bool:
    """Whether a caller that holds an `nn.BatchNorm2d` should take `norm_act` for this map instead."""
    return op.takes_kernels(x) and (
        torch.compiler.is_compiling() or current_backend() == "triton" or op.kernels.worth_the_host_time(x)
    )


def _check(x: Tensor, residual: Tensor | None, vectors: dict[str, Tensor], training: bool) -> None:
    check_floats("norm_act", x=x, **vectors, **({} if residual is None else {"residual": residual}))
    check_shape("norm_act", "x", x, "batch", "channels", "height", "width")
    shape = x.shape
    if residual is not None and residual.shape != shape:
        check_shape("norm_act", "residual", residual, *shape)
    for name, vector in vectors.items():
        if vector.shape != shape[1:2]:
            check_shape("norm_act", name, vector, shape[1])
    if training and shape[0] * shape[2] * shape[3] == 1:
        raise ValueError(
            f"norm_act: training needs more than 1 value a channel, but x has shape {tuple(shape)}"
        )


def _track(running: Running, x: Tensor, mean: Tensor, unbiased: Tensor) -> None:
    with torch.no_grad():
        running.batches.add_(1)
        if x.numel():
            share = 1 / running.batches.to(mean.dtype) if running.momentum is None else running.momentum
            for average, latest in (running.mean, mean), (running.var, unbiased):
                average.copy_((1 - share) * average.to(latest.dtype) + share * latest)


def reference(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None,
    running_mean: Tensor | None, running_var: Tensor | None, batches: Tensor | None,
    training: bool, momentum: float, cumulative: bool, eps: float, relu: bool,
) -> Tensor:  # fmt: skip
    dtype = accumulation_dtype(*[each for each in (x, weight, bias, residual) if each is not None])
    wide, channels = x.to(dtype), x.shape[1]
    if training or running_mean is None or running_var is None:
        mean, var = wide.new_zeros(channels), wide.new_ones(channels)
    else:
        mean, var = running_mean.to(dtype), running_var.to(dtype)
    weight, bias = [None if vector is None else vector.to(dtype) for vector in (weight, bias)]
    # A momentum of 1 leaves the batch's own statistics in `mean` and `var`.
    out = F.batch_norm(wide, mean, var, weight, bias, training, 1.0, eps)
    if training and running_mean is not None and running_var is not None and batches is not None:
        _track(Running(running_mean, running_var, batches, None if cumulative else momentum), x, mean, var)
    if residual is not None:
        out = out.add_(residual)
    return (out.relu_() if relu else out).to(x.dtype)


def _unsupported(x: Tensor, *_: object) -> str | None:
    if x.dim() == 4 and x.shape[0] * x.shape[2] * x.shape[3] > MAX_KERNEL_PIXELS:
        return f"the batch has over {MAX_KERNEL_PIXELS} pixels"
    return None


class _NormAct(Op[..., Tensor]):
    """The kept mean and variance are needed even without the kernels: they stand for the buffers."""

    def plain_forward(self, keep: bool, *args: Any) -> list[Tensor]:
        results = super().plain_forward(keep, *args)
        x, _, _, _, mean, var, _, training, *_ = args
        if keep:
            if training:
                var, mean = torch.var_mean(x.to(results[1].dtype), (0, 2, 3))
            results[1][0], results[1][1] = mean, var
        return results

    def plain_backward(
        self, grad: Tensor, kept: list[Tensor], needs: list[bool], *args: Any
    ) -> list[Tensor | None]:
        mean, var, _ = kept[0]
        return super().plain_backward(grad, kept, needs, *args[:4], mean, var, *args[6:])


op = _NormAct("norm_act", reference, buffers=3, unsupported=_unsupported)
