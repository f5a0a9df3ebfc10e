"""One bidirectional LSTM layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .checks import check_floats, check_shape, without_autocast
from .dispatch import Op, is_exporting
from .recurrence import product_dtype, walk_obstacle

PARAMETERS = tuple(
    f"{name}_l0{direction}"
    for direction in ("", "_reverse")
    for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
)
# Without these instructions oneDNN's bfloat16 LSTM is missing, or slower than its float32 one.
# A release of PyTorch that cannot tell gets the float32 one.
_CPU_HAS_BFLOAT16 = (
    torch.backends.mkldnn.is_available()
    and hasattr(torch.cpu, "get_capabilities")
    and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
)


def bilstm(x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """What `nn.LSTM(batch_first=True, bidirectional=True)` gives from a zero state.

    Args:
        x: (batch, steps, inputs).
        parameters: that module's eight, in its order, which `PARAMETERS` names.

    Returns:
        (batch, steps, 2 × hidden), in the dtype of `x`.
    """
    if len(parameters) != len(PARAMETERS):
        raise ValueError(f"bilstm: needs {len(PARAMETERS)} parameters, but got {len(parameters)}")
    check_floats("bilstm", x=x, **dict(zip(PARAMETERS, parameters, strict=True)))
    check_shape("bilstm", "x", x, "batch", "steps", "inputs")
    check_shape("bilstm", PARAMETERS[1], parameters[1], "4 × hidden", "hidden")
    hidden = parameters[1].shape[1]
    shapes = [(4 * hidden, x.shape[2]), (4 * hidden, hidden), (4 * hidden,), (4 * hidden,)] * 2
    for name, parameter, shape in zip(PARAMETERS, parameters, shapes, strict=True):
        check_shape("bilstm", name, parameter, *shape)
    return op(x, *parameters, product_dtype(x, *parameters))


def reference(
    x: Tensor, weight_ih: Tensor, weight_hh: Tensor, bias_ih: Tensor, bias_hh: Tensor,
    reverse_weight_ih: Tensor, reverse_weight_hh: Tensor, reverse_bias_ih: Tensor, reverse_bias_hh: Tensor,
    dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    parameters = [weight_ih, weight_hh, bias_ih, bias_hh]
    parameters += [reverse_weight_ih, reverse_weight_hh, reverse_bias_ih, reverse_bias_hh]
    if x.is_cpu and dtype != torch.float64 and not (dtype == torch.bfloat16 and _CPU_HAS_BFLOAT16):
        dtype = torch.float32
    parameters = [parameter.to(dtype) for parameter in parameters]
    if x.is_cuda and not is_exporting():
        parameters = in_one_buffer(parameters)
    if torch.compiler.is_compiling() and torch.is_grad_enabled() and not (x.requires_grad or is_exporting()):
        x = _depending_on(parameters, x)
    start = x.new_zeros((2, x.shape[0], weight_hh.shape[1]), dtype=dtype)
    with without_autocast(x):
        out, _, _ = torch.lstm(
            x.to(dtype), (start, start), parameters, has_biases=True, num_layers=1, dropout=0.0,
            train=torch.is_grad_enabled(), bidirectional=True, batch_first=True,
        )  # fmt: skip
    return out.to(x.dtype)


def _depending_on(parameters: Sequence[Tensor], x: Tensor) -> Tensor:
    """The values of `x`, in a tensor that needs a gradient if a parameter does.

    `torch.compile` looks only at the input when it chooses between LSTMs with and without a backward pass,
    and cannot trace `requires_grad_()`. So this adds the sum of none of the parameters' entries.
    """
    return x + torch.cat([parameter.flatten()[:0] for parameter in parameters]).sum()


def in_one_buffer(parameters: Sequence[Tensor]) -> list[Tensor]:
    """Copies laid out as cuDNN wants them, matrices first; it warns about any others."""
    order = (0, 1, 4, 5, 2, 3, 6, 7)  # its own inverse
    flat = [parameters[index].flatten() for index in order]
    parts = torch.cat(flat).split([len(part) for part in flat])
    return [parts[index].view(parameter.shape) for index, parameter in zip(order, parameters, strict=True)]


def _unsupported(x: Tensor, weight_ih: Tensor, weight_hh: Tensor, *others: Any) -> str | None:
    return walk_obstacle(others[-1], weight_hh.shape[1])


op: Op[..., Tensor] = Op("bilstm", reference, unsupported=_unsupported)
